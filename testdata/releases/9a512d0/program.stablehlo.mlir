module @program attributes {mhlo.num_partitions = 1 : i32, mhlo.num_replicas = 1 : i32} {
  func.func public @main(%x: tensor<2x2xf32>) -> (tensor<2x2xf32>, tensor<2xbf16>, tensor<2xf8E4M3FN>) {
    %start = stablehlo.constant dense<0> : tensor<i32>
    %loop:2 = "stablehlo.while"(%start, %x) ({
    ^bb0(%arg: tensor<i32>, %arg.1: tensor<2x2xf32>):
      %three = stablehlo.constant dense<3> : tensor<i32>
      %below = stablehlo.compare LT, %arg, %three : (tensor<i32>, tensor<i32>) -> tensor<i1>
      stablehlo.return %below : tensor<i1>
    }, {
    ^bb0(%arg.2: tensor<i32>, %arg.3: tensor<2x2xf32>):
      %one = stablehlo.constant dense<1> : tensor<i32>
      %next = stablehlo.add %arg.2, %one : tensor<i32>
      %weights = stablehlo.constant dense<[[1.0, -2.0], [0.5, 3.0]]> : tensor<2x2xf32>
      %product = stablehlo.dot_general %arg.3, %weights, contracting_dims = [1] x [0] : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<2x2xf32> loc("dot"("net.py":7:0))
      stablehlo.return %next, %product : tensor<i32>, tensor<2x2xf32>
    }) : (tensor<i32>, tensor<2x2xf32>) -> (tensor<i32>, tensor<2x2xf32>)
    %shared = "stablehlo.all_reduce"(%loop#1) <{replica_groups = dense<[[0, 1]]> : tensor<1x2xi64>}> ({
    ^bb0(%arg.4: tensor<f32>, %arg.5: tensor<f32>):
      %sum = stablehlo.add %arg.4, %arg.5 : tensor<f32>
      stablehlo.return %sum : tensor<f32>
    }) : (tensor<2x2xf32>) -> tensor<2x2xf32>
    %zero = stablehlo.constant dense<0.0> : tensor<f32>
    %rows = "stablehlo.reduce"(%shared, %zero) <{dimensions = array<i64: 1>}> ({
    ^bb0(%arg.6: tensor<f32>, %arg.7: tensor<f32>):
      %sum.1 = stablehlo.add %arg.6, %arg.7 : tensor<f32>
      stablehlo.return %sum.1 : tensor<f32>
    }) : (tensor<2x2xf32>, tensor<f32>) -> tensor<2xf32>
    %narrow = stablehlo.convert %rows : (tensor<2xf32>) -> tensor<2xbf16>
    %small = stablehlo.constant dense<[0.5, -448.0]> : tensor<2xf8E4M3FN>
    return %shared, %narrow, %small : tensor<2x2xf32>, tensor<2xbf16>, tensor<2xf8E4M3FN>
  }
}
