module @jit_matmul_shardy attributes {mhlo.frontend_attributes = {xla.sdy.meshes = "{mesh = #sdy.mesh<[\22x\22=4, \22y\22=2]>}"}, mhlo.num_partitions = 1 : i32, mhlo.num_replicas = 1 : i32} {
  func.func public @main(%a.1: tensor<8x8xf32>, %b.1: tensor<8x8xf32>) -> (tensor<8x8xf32>) {
    %shard_map.9:2 = "stablehlo.custom_call"(%a.1, %b.1) <{call_target_name = "xla.sdy.GlobalToLocalShape", has_side_effect = true}> {mhlo.frontend_attributes = {xla.sdy.in_shardings = "#sdy.sharding_per_value<[<@mesh, [{\22x\22}, {\22y\22}]>, <@mesh, [{\22y\22}, {}]>]>", xla.sdy.manual_axes = "#sdy<manual_axes{\22x\22, \22y\22}>"}} : (tensor<8x8xf32>, tensor<8x8xf32>) -> (tensor<2x4xf32>, tensor<4x8xf32>)
    %shard_map.12 = func.call @xla.sdy.manual_computation_body.2(%shard_map.9#0, %shard_map.9#1) {mhlo.frontend_attributes = {inlineable = "false"}} : (tensor<2x4xf32>, tensor<4x8xf32>) -> tensor<2x8xf32>
    %shard_map.13 = "stablehlo.custom_call"(%shard_map.12) <{call_target_name = "xla.sdy.LocalToGlobalShape", has_side_effect = true}> {mhlo.frontend_attributes = {xla.sdy.manual_axes = "#sdy<manual_axes{\22x\22, \22y\22}>", xla.sdy.out_shardings = "#sdy.sharding_per_value<[<@mesh, [{\22x\22}, {}]>]>"}} : (tensor<2x8xf32>) -> tensor<8x8xf32>
    return %shard_map.13 : tensor<8x8xf32>
  }
  func.func private @xla.sdy.manual_computation_body.2(%shard_map.5: tensor<2x4xf32>, %shard_map.6: tensor<4x8xf32>) -> (tensor<2x8xf32>) {
    %dot_general.1 = stablehlo.dot_general %shard_map.5, %shard_map.6, contracting_dims = [1] x [0] : (tensor<2x4xf32>, tensor<4x8xf32>) -> tensor<2x8xf32>
    %psum.5 = "stablehlo.all_reduce"(%dot_general.1) <{channel_handle = #stablehlo.channel_handle<handle = 1, type = 0>, replica_groups = dense<[[0, 1], [2, 3], [4, 5], [6, 7]]> : tensor<4x2xi64>, use_global_device_ids}> ({
    ^bb0(%arg: tensor<f32>, %arg.1: tensor<f32>):
      %add.1 = stablehlo.add %arg, %arg.1 : tensor<f32>
      stablehlo.return %add.1 : tensor<f32>
    }) : (tensor<2x8xf32>) -> tensor<2x8xf32>
    return %psum.5 : tensor<2x8xf32>
  }
}
