module @jit_t_async attributes {mhlo.num_partitions = 4 : i32, mhlo.num_replicas = 1 : i32} {
  sdy.mesh @mesh = <["a"=2, "b"=2]> {stablehlo.mesh = {axes = [{name = "a", size = 2 : i64}, {name = "b", size = 2 : i64}]}}
  func.func private @add_float32_reducer_0(%arg0: tensor<f32>, %arg1: tensor<f32>) -> tensor<f32> {
    %0 = stablehlo.add %arg0, %arg1 : tensor<f32>
    return %0 : tensor<f32>
  }
  func.func private @add_float32_reducer(%arg0: tensor<f32>, %arg1: tensor<f32>) -> tensor<f32> {
    %0 = stablehlo.add %arg0, %arg1 : tensor<f32>
    return %0 : tensor<f32>
  }
  func.func public @main(%arg0: tensor<4x4xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"b"}, {"a"}]>}) -> (tensor<2x2xf32> {jax.result_info = "result", sdy.sharding = #sdy.sharding<@mesh, [{"b"}, {"a"}]>}) {
    %0 = sdy.manual_computation(%arg0) in_shardings=[<@mesh, [{"b"}, {"a"}]>] out_shardings=[<@mesh, [{"b"}, {"a"}]>] manual_axes={"a", "b"} (%arg1: tensor<2x2xf32>) {
      %2 = stablehlo.custom_call @"all-reduce-start"(%arg1) {backend_config = "", called_computations = [@add_float32_reducer], mhlo.frontend_attributes = {async_collective_config = "{\22replica_groups\22: [[0, 2], [1, 3]], \22use_global_device_ids\22: true, \22channel_id\22: 1}"}} : (tensor<2x2xf32>) -> tensor<2x2xf32>
      %3 = stablehlo.custom_call @"all-gather-start"(%arg1) {backend_config = "", mhlo.frontend_attributes = {async_collective_config = "{\22all_gather_dimension\22: 1, \22replica_groups\22: [[0, 2], [1, 3]], \22use_global_device_ids\22: true, \22channel_id\22: 1}"}} : (tensor<2x2xf32>) -> tensor<2x4xf32>
      %4 = stablehlo.custom_call @"reduce-scatter-start"(%arg1) {backend_config = "", called_computations = [@add_float32_reducer_0], mhlo.frontend_attributes = {async_collective_config = "{\22scatter_dimension\22: 1, \22replica_groups\22: [[0, 2], [1, 3]], \22tiled\22: true, \22use_global_device_ids\22: true, \22channel_id\22: 1}"}} : (tensor<2x2xf32>) -> tensor<2x1xf32>
      %5 = stablehlo.custom_call @"all-to-all-start"(%arg1) {backend_config = "", mhlo.frontend_attributes = {async_collective_config = "{\22split_dimension\22: 0, \22concat_dimension\22: 1, \22split_count\22: 2, \22replica_groups\22: [[0, 2], [1, 3]], \22channel_id\22: 1}"}} : (tensor<2x2xf32>) -> tensor<1x4xf32>
      %6 = stablehlo.custom_call @"collective-permute-start"(%arg1) {backend_config = "", mhlo.frontend_attributes = {async_collective_config = "{\22permutation\22: [[0, 2], [2, 0], [1, 3], [3, 1]], \22channel_id\22: 1}"}} : (tensor<2x2xf32>) -> tensor<2x2xf32>
      %7 = stablehlo.custom_call @"all-reduce-done"(%2) {backend_config = ""} : (tensor<2x2xf32>) -> tensor<2x2xf32>
      %cst = stablehlo.constant dense<0.000000e+00> : tensor<f32>
      %8 = stablehlo.reduce(%7 init: %cst) applies stablehlo.add across dimensions = [0, 1] : (tensor<2x2xf32>, tensor<f32>) -> tensor<f32>
      %9 = stablehlo.custom_call @"all-gather-done"(%3) {backend_config = ""} : (tensor<2x4xf32>) -> tensor<2x4xf32>
      %cst_0 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
      %10 = stablehlo.reduce(%9 init: %cst_0) applies stablehlo.add across dimensions = [0, 1] : (tensor<2x4xf32>, tensor<f32>) -> tensor<f32>
      %11 = stablehlo.add %8, %10 : tensor<f32>
      %12 = stablehlo.custom_call @"reduce-scatter-done"(%4) {backend_config = ""} : (tensor<2x1xf32>) -> tensor<2x1xf32>
      %cst_1 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
      %13 = stablehlo.reduce(%12 init: %cst_1) applies stablehlo.add across dimensions = [0, 1] : (tensor<2x1xf32>, tensor<f32>) -> tensor<f32>
      %14 = stablehlo.add %11, %13 : tensor<f32>
      %15 = stablehlo.custom_call @"all-to-all-done"(%5) {backend_config = ""} : (tensor<1x4xf32>) -> tensor<1x4xf32>
      %cst_2 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
      %16 = stablehlo.reduce(%15 init: %cst_2) applies stablehlo.add across dimensions = [0, 1] : (tensor<1x4xf32>, tensor<f32>) -> tensor<f32>
      %17 = stablehlo.add %14, %16 : tensor<f32>
      %18 = stablehlo.custom_call @"collective-permute-done"(%6) {backend_config = ""} : (tensor<2x2xf32>) -> tensor<2x2xf32>
      %cst_3 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
      %19 = stablehlo.reduce(%18 init: %cst_3) applies stablehlo.add across dimensions = [0, 1] : (tensor<2x2xf32>, tensor<f32>) -> tensor<f32>
      %20 = stablehlo.add %17, %19 : tensor<f32>
      %21 = stablehlo.reshape %20 : (tensor<f32>) -> tensor<1x1xf32>
      sdy.return %21 : tensor<1x1xf32>
    } : (tensor<4x4xf32>) -> tensor<2x2xf32>
    %1 = sdy.sharding_constraint %0 <@mesh, [{"b"}, {"a"}]> : tensor<2x2xf32>
    return %1 : tensor<2x2xf32>
  }
}
