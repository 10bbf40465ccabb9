module @jit_t_nest attributes {mhlo.num_partitions = 4 : i32, mhlo.num_replicas = 1 : i32} {
  sdy.mesh @mesh = <["a"=2, "b"=2]> {stablehlo.mesh = {axes = [{name = "a", size = 2 : i64}, {name = "b", size = 2 : i64}]}}
  func.func public @main(%arg0: tensor<4x4xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"b"}, {"a"}]>}) -> (tensor<4x4xf32> {jax.result_info = "result", sdy.sharding = #sdy.sharding<@mesh, [{"b"}, {"a"}]>}) {
    %0 = sdy.manual_computation(%arg0) in_shardings=[<@mesh, [{"b"}, {"a"}]>] out_shardings=[<@mesh, [{"b"}, {"a"}]>] manual_axes={"a"} (%arg1: tensor<4x2xf32>) {
      %2 = sdy.manual_computation(%arg1) in_shardings=[<@mesh, [{"b"}, {}]>] out_shardings=[<@mesh, [{"b"}, {}]>] manual_axes={"b"} (%arg2: tensor<2x2xf32>) {
        %c_0 = stablehlo.constant dense<1> : tensor<ui32>
        %c_1 = stablehlo.constant dense<2> : tensor<ui32>
        %10 = stablehlo.partition_id : tensor<ui32>
        %11 = stablehlo.divide %10, %c_0 : tensor<ui32>
        %12 = stablehlo.remainder %11, %c_1 : tensor<ui32>
        %13 = stablehlo.convert %12 : (tensor<ui32>) -> tensor<i32>
        %14 = stablehlo.convert %13 : (tensor<i32>) -> tensor<f32>
        %15 = stablehlo.broadcast_in_dim %14, dims = [] : (tensor<f32>) -> tensor<2x2xf32>
        %16 = stablehlo.add %arg2, %15 : tensor<2x2xf32>
        sdy.return %16 : tensor<2x2xf32>
      } : (tensor<4x2xf32>) -> tensor<4x2xf32>
      %3 = sdy.sharding_constraint %2 <@mesh, [{"b"}, {}]> : tensor<4x2xf32>
      %c = stablehlo.constant dense<2> : tensor<i32>
      %4 = stablehlo.convert %c : (tensor<i32>) -> tensor<f32>
      %5 = sdy.sharding_constraint %4 <@mesh, []> : tensor<f32>
      %6 = stablehlo.broadcast_in_dim %5, dims = [] : (tensor<f32>) -> tensor<4x2xf32>
      %7 = sdy.sharding_constraint %6 <@mesh, [{"b"}, {}]> : tensor<4x2xf32>
      %8 = stablehlo.multiply %3, %7 : tensor<4x2xf32>
      %9 = sdy.sharding_constraint %8 <@mesh, [{"b"}, {}]> : tensor<4x2xf32>
      sdy.return %9 : tensor<4x2xf32>
    } : (tensor<4x4xf32>) -> tensor<4x4xf32>
    %1 = sdy.sharding_constraint %0 <@mesh, [{"b"}, {"a"}]> : tensor<4x4xf32>
    return %1 : tensor<4x4xf32>
  }
}
