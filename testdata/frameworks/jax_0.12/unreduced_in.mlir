module @jit_t_in attributes {mhlo.num_partitions = 4 : i32, mhlo.num_replicas = 1 : i32} {
  sdy.mesh @mesh = <["a"=2, "b"=2]> {stablehlo.mesh = {axes = [{name = "a", size = 2 : i64}, {name = "b", size = 2 : i64}]}}
  sdy.mesh @mesh_0 = <["a"=2, "b"=2]> {stablehlo.mesh = {axes = [{name = "a", size = 2 : i64}, {name = "b", size = 2 : i64}]}}
  func.func public @main(%arg0: tensor<4x4xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"b"}, {"a"}]>}, %arg1: tensor<4x4xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"a"}, {}]>}) -> (tensor<4x4xf32> {jax.result_info = "result", sdy.sharding = #sdy.sharding<@mesh, [{"b"}, {}]>}) {
    %0 = sdy.manual_computation(%arg0, %arg1) in_shardings=[<@mesh, [{"b"}, {"a"}]>, <@mesh, [{"a"}, {}]>] out_shardings=[<@mesh, [{"a"}, {"b"}, {}]>] manual_axes={"a"} (%arg2: tensor<4x2xf32>, %arg3: tensor<2x4xf32>) {
      %4 = stablehlo.dot_general %arg2, %arg3, contracting_dims = [1] x [0], precision = [DEFAULT, DEFAULT] : (tensor<4x2xf32>, tensor<2x4xf32>) -> tensor<4x4xf32>
      %5 = sdy.sharding_constraint %4 <@mesh, [{"b"}, {}]> : tensor<4x4xf32>
      %6 = stablehlo.broadcast_in_dim %5, dims = [1, 2] : (tensor<4x4xf32>) -> tensor<1x4x4xf32>
      %7 = sdy.sharding_constraint %6 <@mesh, [{}, {"b"}, {}]> : tensor<1x4x4xf32>
      sdy.return %7 : tensor<1x4x4xf32>
    } : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<2x4x4xf32>
    %1 = sdy.sharding_constraint %0 <@mesh, [{"a"}, {"b"}, {}]> : tensor<2x4x4xf32>
    %2 = sdy.manual_computation(%1) in_shardings=[<@mesh, [{"a"}, {"b"}, {}]>] out_shardings=[<@mesh, [{"b"}, {}]>] manual_axes={"a", "b"} (%arg2: tensor<1x2x4xf32>) {
      %4 = stablehlo.reshape %arg2 : (tensor<1x2x4xf32>) -> tensor<2x4xf32>
      %5 = "stablehlo.all_reduce"(%4) <{channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>, replica_groups = #stablehlo.replica_group_mesh_axes<mesh = @mesh_0, axes = [#stablehlo.axis_ref<name = "a">]>, use_global_device_ids}> ({
      ^bb0(%arg3: tensor<f32>, %arg4: tensor<f32>):
        %6 = stablehlo.add %arg3, %arg4 : tensor<f32>
        stablehlo.return %6 : tensor<f32>
      }) : (tensor<2x4xf32>) -> tensor<2x4xf32>
      sdy.return %5 : tensor<2x4xf32>
    } : (tensor<2x4x4xf32>) -> tensor<4x4xf32>
    %3 = sdy.sharding_constraint %2 <@mesh, [{"b"}, {}]> : tensor<4x4xf32>
    return %3 : tensor<4x4xf32>
  }
}
