#loc1 = /project/block.py:8:0
#loc2 = /venv/lib/python3.11/site-packages/torch/nn/modules/module.py:1786:0
#loc3 = /venv/lib/python3.11/site-packages/torch/nn/modules/module.py:1775:0
#loc4 = /project/block.py:20:0
#loc5 = /project/block.py:19:0
#loc6 = /venv/lib/python3.11/site-packages/torch/nn/modules/linear.py:134:0
#loc7 = "forward"(#loc1)
#loc8 = "_call_impl"(#loc2)
#loc9 = "_wrapped_call_impl"(#loc3)
#loc10 = "<module>"(#loc4)
#loc11 = "<module>"(#loc5)
#loc12 = "forward"(#loc6)
#loc13 = #loc9
 at #loc10
#loc14 = #loc9
 at #loc11
#loc15 = #loc8
 at #loc13
#loc16 = #loc8
 at #loc14
#loc17 = #loc7
 at #loc15
#loc18 = #loc7
 at #loc16
#loc19 = "xla__device_data"(#loc17)
#loc20 = "xla__device_data"(#loc18)
#loc21 = #loc9
 at #loc18
#loc26 = #loc8
 at #loc21
#loc28 = #loc12
 at #loc26
#loc30 = "xla__device_data"(#loc28)
module @IrToHlo.32 attributes {mhlo.cross_program_prefetches = [], mhlo.input_output_alias = [], mhlo.is_dynamic = false, mhlo.use_auto_spmd_partitioning = false} {
  func.func @main(%arg0: tensor<f32> "xla__device_data"(#loc17), %arg1: tensor<2xf32> "xla__device_data"(#loc18), %arg2: tensor<2xf32> "xla__device_data"(#loc28), %arg3: tensor<2x4xf32> "xla__device_data"(#loc28), %arg4: tensor<4xf32> "xla__device_data"(#loc28), %arg5: tensor<4x3xf32> "xla__device_data"(#loc28), %arg6: tensor<2x3xf32> "xla__device_data"(#loc28)) -> tensor<2x2xf32> {
    %cst = stablehlo.constant dense<0.000000e+00> : tensor<2x4xf32> "aten__relu"(#loc17)
    %0 = stablehlo.transpose %arg5, dims = [1, 0] {result_layout = dense<[0, 1]> : tensor<2xindex>, xla_shape = "f32[3,4]{0,1}"} : (tensor<4x3xf32>) -> tensor<3x4xf32> "aten__permute"(#loc29)
    %1 = stablehlo.dot_general %arg6, %0, contracting_dims = [1] x [0], precision = [DEFAULT, DEFAULT] : (tensor<2x3xf32>, tensor<3x4xf32>) -> tensor<2x4xf32> "aten__addmm"(#loc29)
    %2 = stablehlo.broadcast_in_dim %arg4, dims = [1] : (tensor<4xf32>) -> tensor<2x4xf32> "aten__addmm"(#loc29)
    %3 = stablehlo.add %1, %2 : tensor<2x4xf32> "aten__addmm"(#loc29)
    %4 = stablehlo.maximum %3, %cst : tensor<2x4xf32> "aten__relu"(#loc17)
    %5 = stablehlo.transpose %arg3, dims = [1, 0] {result_layout = dense<[0, 1]> : tensor<2xindex>, xla_shape = "f32[4,2]{0,1}"} : (tensor<2x4xf32>) -> tensor<4x2xf32> "aten__permute"(#loc29)
    %6 = stablehlo.dot_general %4, %5, contracting_dims = [1] x [0], precision = [DEFAULT, DEFAULT] : (tensor<2x4xf32>, tensor<4x2xf32>) -> tensor<2x2xf32> "aten__addmm"(#loc29)
    %7 = stablehlo.broadcast_in_dim %arg2, dims = [1] : (tensor<2xf32>) -> tensor<2x2xf32> "aten__addmm"(#loc29)
    %8 = stablehlo.add %6, %7 : tensor<2x2xf32> "aten__addmm"(#loc29)
    %9 = stablehlo.broadcast_in_dim %arg1, dims = [1] : (tensor<2xf32>) -> tensor<2x2xf32> "aten__mul.1/aten__mul"(#loc17)
    %10 = stablehlo.multiply %8, %9 : tensor<2x2xf32> "aten__mul.1/aten__mul"(#loc17)
    %11 = stablehlo.broadcast_in_dim %arg0, dims = [] : (tensor<f32>) -> tensor<2x2xf32> "aten__add.2/aten__add"(#loc17)
    %12 = stablehlo.add %10, %11 : tensor<2x2xf32> "aten__add.2/aten__add"(#loc17)
    return %12 : tensor<2x2xf32> [unknown]
  } [unknown]
} [unknown]
#loc = [unknown]
#loc22 = "aten__relu"(#loc17)
#loc23 = #loc9
 at #loc17
#loc24 = "aten__mul.1/aten__mul"(#loc17)
#loc25 = "aten__add.2/aten__add"(#loc17)
#loc27 = #loc8
 at #loc23
#loc29 = #loc12
 at #loc27
#loc31 = "aten__permute"(#loc29)
#loc32 = "aten__addmm"(#loc29)
