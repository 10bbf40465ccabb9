module @jit_t_out attributes {mhlo.num_partitions = 4 : i32, mhlo.num_replicas = 1 : i32} {
  sdy.mesh @mesh = <["a"=2, "b"=2]> {stablehlo.mesh = {axes = [{name = "a", size = 2 : i64}, {name = "b", size = 2 : i64}]}}
  func.func public @main(%arg0: tensor<4x4xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"b"}, {"a"}]>}) -> (tensor<4x2xf32> {jax.result_info = "result", sdy.sharding = #sdy.sharding<@mesh, [{"b"}, {}]>}) {
    %0 = sdy.manual_computation(%arg0) in_shardings=[<@mesh, [{"b"}, {"a"}]>] out_shardings=[<@mesh, [{"a"}, {"b"}, {}]>] manual_axes={"a", "b"} (%arg1: tensor<2x2xf32>) {
      %4 = stablehlo.broadcast_in_dim %arg1, dims = [1, 2] : (tensor<2x2xf32>) -> tensor<1x2x2xf32>
      sdy.return %4 : tensor<1x2x2xf32>
    } : (tensor<4x4xf32>) -> tensor<2x4x2xf32>
    %1 = sdy.sharding_constraint %0 <@mesh, [{"a"}, {"b"}, {}]> : tensor<2x4x2xf32>
    %cst = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %2 = stablehlo.reduce(%1 init: %cst) applies stablehlo.add across dimensions = [0] : (tensor<2x4x2xf32>, tensor<f32>) -> tensor<4x2xf32>
    %3 = sdy.sharding_constraint %2 <@mesh, [{"b"}, {}]> : tensor<4x2xf32>
    return %3 : tensor<4x2xf32>
  }
}
