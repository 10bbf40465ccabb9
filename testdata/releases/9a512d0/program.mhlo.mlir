module @program attributes {mhlo.num_partitions = 1 : i32, mhlo.num_replicas = 1 : i32} {
  func.func public @main(%x: tensor<2x2xf32>) -> (tensor<2x2xf32>, tensor<2xbf16>, tensor<2xf8E4M3FN>) {
    %start = mhlo.constant dense<0> : tensor<i32>
    %loop:2 = "mhlo.while"(%start, %x) ({
    ^bb0(%arg: tensor<i32>, %arg.1: tensor<2x2xf32>):
      %three = mhlo.constant dense<3> : tensor<i32>
      %below = "mhlo.compare"(%arg, %three) <{comparison_direction = #mhlo<comparison_direction LT>}> : (tensor<i32>, tensor<i32>) -> tensor<i1>
      mhlo.return %below : tensor<i1>
    }, {
    ^bb0(%arg.2: tensor<i32>, %arg.3: tensor<2x2xf32>):
      %one = mhlo.constant dense<1> : tensor<i32>
      %next = mhlo.add %arg.2, %one : tensor<i32>
      %weights = mhlo.constant dense<[[1.0, -2.0], [0.5, 3.0]]> : tensor<2x2xf32>
      %product = "mhlo.dot_general"(%arg.3, %weights) <{dot_dimension_numbers = #mhlo.dot<lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [0]>}> : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<2x2xf32> loc("dot"("net.py":7:0))
      mhlo.return %next, %product : tensor<i32>, tensor<2x2xf32>
    }) : (tensor<i32>, tensor<2x2xf32>) -> (tensor<i32>, tensor<2x2xf32>)
    %shared = "mhlo.all_reduce"(%loop#1) <{replica_groups = dense<[[0, 1]]> : tensor<1x2xi64>}> ({
    ^bb0(%arg.4: tensor<f32>, %arg.5: tensor<f32>):
      %sum = mhlo.add %arg.4, %arg.5 : tensor<f32>
      mhlo.return %sum : tensor<f32>
    }) : (tensor<2x2xf32>) -> tensor<2x2xf32>
    %zero = mhlo.constant dense<0.0> : tensor<f32>
    %rows = "mhlo.reduce"(%shared, %zero) <{dimensions = dense<[1]> : tensor<1xi64>}> ({
    ^bb0(%arg.6: tensor<f32>, %arg.7: tensor<f32>):
      %sum.1 = mhlo.add %arg.6, %arg.7 : tensor<f32>
      mhlo.return %sum.1 : tensor<f32>
    }) : (tensor<2x2xf32>, tensor<f32>) -> tensor<2xf32>
    %narrow = mhlo.convert %rows : (tensor<2xf32>) -> tensor<2xbf16>
    %small = mhlo.constant dense<[0.5, -448.0]> : tensor<2xf8E4M3FN>
    return %shared, %narrow, %small : tensor<2x2xf32>, tensor<2xbf16>, tensor<2xf8E4M3FN>
  }
}
