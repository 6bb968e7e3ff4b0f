---
architecture:
  ArchString: gfx942
  Xnack: false
  Sramecc: false
mac_m: 16
mac_n: 16
mac_k: 64
wave_m: 16
wave_n: 16
wave_k: 16
wave_b: 1
workgroup_size_x: 64
workgroup_size_y: 1
workgroupMappingDim: -1
workgroupRemapXCC: false
workgroupRemapXCCValue: -1
load_A: BufferToLDSViaVGPR
load_B: BufferToLDSViaVGPR
loadScale_A: BufferToVGPR
loadScale_B: BufferToVGPR
store: VGPRToGlobalMemoryWithBuffer
padLDS_A:
- 0
- 0
padLDS_B:
- 0
- 0
ldsBankSwizzle: Swizzle
prefetch: true
prefetchInFlight: 1
prefetchLDSFactor: 0
prefetchMixMemOps: true
prefetchScale: false
swizzleScale: false
streamK: None
tailLoops: true
betaInFma: true
scheduler: Priority
schedulerCost: LinearWeighted
unroll_k: 1
K_multiple: 1
swizzleTileSize:
  m: 0
  k: 0
  n: 0
  l: 0
types:
  type_A: half
  type_B: half
  type_C: half
  type_D: half
  type_acc: float
  trans_A: N
  trans_B: N
  scale_A: None
  scaleType_A: None
  scale_B: None
  scaleType_B: None
  scaleBlockSize: -1
  scaleSkipPermlane: None
  scaleShuffleTileA: []
  scaleShuffleTileB: []
  scalePreTileA: []
  scalePreTileB: []
  pretileA: []
  pretileB: []
version: rrfunc 0.1.0
manifest: '{"format":"rrfunc kernel","version":1,"value":{"@":"Manifest","name":"gemm","symbol":"rrfunc_gemm","target":"gfx942","schedule":{"@":"Schedule","tile":[16,16,64],"waves":[1,1],"instruction":[16,16,16],"stages":1,"prefetch":true,"prefetch_scale":true,"interleave":true,"unroll":1,"load_a":"BufferToLDSViaVGPR","load_b":"BufferToLDSViaVGPR","load_scale_a":null,"load_scale_b":null,"store":"VGPRToGlobalMemoryWithBuffer","pad_a":[0,0],"pad_b":[0,0],"bank_swizzle":true,"swizzle_scale":false,"swizzle_tile_a":null,"swizzle_tile_b":null,"workgroup_mapping":[0,0],"xcc_remap":1,"stream_k":null,"workgroups":null,"cluster":null,"split_k":null,"vector":null,"problem":[32,32,64],"batch":null},"parameters":[{"@":"Parameter","name":"Tensor_0","label":"A","role":"input","dtype":{"dtype":"f16"},"bits":16,"position":0,"part":null,"by_value":false,"sizes":[{"expr":0},{"expr":1}],"strides":[{"expr":2},{"expr":3}],"shape":[],"align":16,"large":false,"layout":null,"k_axis":null,"elementwise":false,"block":null},{"@":"Parameter","name":"Tensor_2","label":"B","role":"input","dtype":{"dtype":"f16"},"bits":16,"position":1,"part":null,"by_value":false,"sizes":[{"expr":4},{"expr":5}],"strides":[{"expr":2},{"expr":6}],"shape":[],"align":16,"large":false,"layout":null,"k_axis":null,"elementwise":false,"block":null},{"@":"Parameter","name":"Tensor_4","label":"C","role":"input","dtype":{"dtype":"f16"},"bits":16,"position":2,"part":null,"by_value":false,"sizes":[{"expr":7},{"expr":8}],"strides":[{"expr":2},{"expr":9}],"shape":[],"align":16,"large":false,"layout":null,"k_axis":null,"elementwise":true,"block":null},{"@":"Parameter","name":"Scalar_6","label":"alpha","role":"input","dtype":{"dtype":"f32"},"bits":32,"position":3,"part":null,"by_value":true,"sizes":[],"strides":[],"shape":[],"align":4,"large":false,"layout":null,"k_axis":null,"elementwise":true,"block":null},{"@":"Parameter","name":"Scalar_8","label":"beta","role":"input","dtype":{"dtype":"f32"},"bits":32,"position":4,"part":null,"by_value":true,"sizes":[],"strides":[],"shape":[],"align":4,"large":false,"layout":null,"k_axis":null,"elementwise":true,"block":null},{"@":"Parameter","name":"Tensor_18","label":"D","role":"output","dtype":{"dtype":"f16"},"bits":16,"position":0,"part":null,"by_value":false,"sizes":[{"expr":10},{"expr":11}],"strides":[{"expr":2},{"expr":12}],"shape":[{"expr":0},{"expr":5}],"align":16,"large":false,"layout":null,"k_axis":null,"elementwise":false,"block":null}],"assumptions":[{"@":"Assumption","condition":{"expr":13},"message":"axis
  0 of B must equal axis 1 of A: a product sums over both"},{"@":"Assumption","condition":{"expr":14},"message":"axis 0 of
  C must equal axis 0 of A: they are one axis of the result"},{"@":"Assumption","condition":{"expr":15},"message":"axis 1
  of C must equal axis 1 of B: they are one axis of the result"},{"@":"Assumption","condition":{"expr":16},"message":"axis
  0 of D must equal axis 0 of A: the result has that size"},{"@":"Assumption","condition":{"expr":17},"message":"axis 1 of
  D must equal axis 1 of B: the result has that size"},{"@":"Assumption","condition":{"expr":29},"message":"the output takes
  more than 1073741824 workgroups"}],"arguments":[{"@":"KernelArgument","source":"Tensor_0","dtype":{"dtype":"u64"},"offset":0},{"@":"KernelArgument","source":"Tensor_2","dtype":{"dtype":"u64"},"offset":8},{"@":"KernelArgument","source":"Tensor_4","dtype":{"dtype":"u64"},"offset":16},{"@":"KernelArgument","source":"Scalar_6","dtype":{"dtype":"f32"},"offset":24},{"@":"KernelArgument","source":"Scalar_8","dtype":{"dtype":"f32"},"offset":28},{"@":"KernelArgument","source":"Tensor_18","dtype":{"dtype":"u64"},"offset":32},{"@":"KernelArgument","source":{"expr":36},"dtype":{"dtype":"u32"},"offset":40},{"@":"KernelArgument","source":{"expr":52},"dtype":{"dtype":"u32"},"offset":44},{"@":"KernelArgument","source":{"expr":53},"dtype":{"dtype":"u32"},"offset":48},{"@":"KernelArgument","source":{"expr":30},"dtype":{"dtype":"u32"},"offset":52},{"@":"KernelArgument","source":{"expr":55},"dtype":{"dtype":"u32"},"offset":56},{"@":"KernelArgument","source":{"expr":65},"dtype":{"dtype":"u32"},"offset":60},{"@":"KernelArgument","source":{"expr":67},"dtype":{"dtype":"u32"},"offset":64},{"@":"KernelArgument","source":{"expr":3},"dtype":{"dtype":"u32"},"offset":68},{"@":"KernelArgument","source":{"expr":73},"dtype":{"dtype":"i64"},"offset":72},{"@":"KernelArgument","source":{"expr":5},"dtype":{"dtype":"u32"},"offset":80},{"@":"KernelArgument","source":{"expr":75},"dtype":{"dtype":"u32"},"offset":84},{"@":"KernelArgument","source":{"expr":56},"dtype":{"dtype":"u32"},"offset":88},{"@":"KernelArgument","source":{"expr":6},"dtype":{"dtype":"u32"},"offset":92},{"@":"KernelArgument","source":{"expr":77},"dtype":{"dtype":"u32"},"offset":96},{"@":"KernelArgument","source":{"expr":63},"dtype":{"dtype":"u32"},"offset":100},{"@":"KernelArgument","source":{"expr":9},"dtype":{"dtype":"u32"},"offset":104},{"@":"KernelArgument","source":{"expr":12},"dtype":{"dtype":"u32"},"offset":108}],"grid":[{"expr":80},{"expr":83}],"workgroup_size":64,"lds_bytes":4096,"tensor_maps":[],"launches":[]},"expressions":[{"@":"Argument","name":"Tensor_0_size_0","low":0,"high":1073741824,"multiple":8},{"@":"Argument","name":"Tensor_0_size_1","low":0,"high":1073741824,"multiple":1},{"@":"Literal","dtype":{"dtype":"i64"},"bits":1},{"@":"Argument","name":"Tensor_0_stride_1","low":0,"high":1073709056,"multiple":8},{"@":"Argument","name":"Tensor_2_size_0","low":0,"high":1073741824,"multiple":8},{"@":"Argument","name":"Tensor_2_size_1","low":0,"high":1073741824,"multiple":1},{"@":"Argument","name":"Tensor_2_stride_1","low":0,"high":1073709056,"multiple":8},{"@":"Argument","name":"Tensor_4_size_0","low":0,"high":1073741824,"multiple":8},{"@":"Argument","name":"Tensor_4_size_1","low":0,"high":1073741824,"multiple":1},{"@":"Argument","name":"Tensor_4_stride_1","low":0,"high":1073709056,"multiple":8},{"@":"Argument","name":"Tensor_18_size_0","low":0,"high":1073741824,"multiple":8},{"@":"Argument","name":"Tensor_18_size_1","low":0,"high":1073741824,"multiple":1},{"@":"Argument","name":"Tensor_18_stride_1","low":0,"high":1073709056,"multiple":8},{"@":"Equal","lhs":{"expr":4},"rhs":{"expr":1}},{"@":"Equal","lhs":{"expr":7},"rhs":{"expr":0}},{"@":"Equal","lhs":{"expr":8},"rhs":{"expr":5}},{"@":"Equal","lhs":{"expr":10},"rhs":{"expr":0}},{"@":"Equal","lhs":{"expr":11},"rhs":{"expr":5}},{"@":"Literal","dtype":{"dtype":"i64"},"bits":15},{"@":"Add","lhs":{"expr":5},"rhs":{"expr":18}},{"@":"Literal","dtype":{"dtype":"i64"},"bits":16},{"@":"FloorDivide","lhs":{"expr":19},"rhs":{"expr":20}},{"@":"Literal","dtype":{"dtype":"i64"},"bits":8},{"@":"FloorDivide","lhs":{"expr":0},"rhs":{"expr":22}},{"@":"Add","lhs":{"expr":23},"rhs":{"expr":2}},{"@":"Literal","dtype":{"dtype":"i64"},"bits":2},{"@":"FloorDivide","lhs":{"expr":24},"rhs":{"expr":25}},{"@":"Multiply","lhs":{"expr":21},"rhs":{"expr":26}},{"@":"Literal","dtype":{"dtype":"i64"},"bits":1073741825},{"@":"LessThan","lhs":{"expr":27},"rhs":{"expr":28}},{"@":"AtLaunch","operand":{"expr":21}},{"@":"AtLaunch","operand":{"expr":26}},{"@":"Multiply","lhs":{"expr":30},"rhs":{"expr":31}},{"@":"AtLaunch","operand":{"expr":32}},{"@":"Literal","dtype":{"dtype":"i64"},"bits":1073741824},{"@":"Minimum","lhs":{"expr":33},"rhs":{"expr":34}},{"@":"AtLaunch","operand":{"expr":35}},{"@":"Literal","dtype":{"dtype":"i64"},"bits":2147483648},{"@":"Minimum","lhs":{"expr":30},"rhs":{"expr":37}},{"@":"Subtract","lhs":{"expr":38},"rhs":{"expr":2}},{"@":"Literal","dtype":{"dtype":"i64"},"bits":0},{"@":"Maximum","lhs":{"expr":39},"rhs":{"expr":40}},{"@":"BitLength","operand":{"expr":41}},{"@":"Literal","dtype":{"dtype":"i64"},"bits":31},{"@":"Minimum","lhs":{"expr":42},"rhs":{"expr":43}},{"@":"Add","lhs":{"expr":44},"rhs":{"expr":43}},{"@":"ShiftLeft","lhs":{"expr":2},"rhs":{"expr":45}},{"@":"Add","lhs":{"expr":46},"rhs":{"expr":38}},{"@":"Subtract","lhs":{"expr":47},"rhs":{"expr":2}},{"@":"FloorDivide","lhs":{"expr":48},"rhs":{"expr":38}},{"@":"Literal","dtype":{"dtype":"i64"},"bits":4294967295},{"@":"BitwiseAnd","lhs":{"expr":49},"rhs":{"expr":50}},{"@":"AtLaunch","operand":{"expr":51}},{"@":"AtLaunch","operand":{"expr":44}},{"@":"Multiply","lhs":{"expr":23},"rhs":{"expr":25}},{"@":"AtLaunch","operand":{"expr":54}},{"@":"Argument","name":"Tensor_0_size_1","low":0,"high":1073741824,"multiple":8},{"@":"FloorDivide","lhs":{"expr":56},"rhs":{"expr":22}},{"@":"Literal","dtype":{"dtype":"i64"},"bits":7},{"@":"Add","lhs":{"expr":57},"rhs":{"expr":58}},{"@":"FloorDivide","lhs":{"expr":59},"rhs":{"expr":22}},{"@":"AtLaunch","operand":{"expr":60}},{"@":"Maximum","lhs":{"expr":61},"rhs":{"expr":2}},{"@":"AtLaunch","operand":{"expr":62}},{"@":"Multiply","lhs":{"expr":63},"rhs":{"expr":20}},{"@":"AtLaunch","operand":{"expr":64}},{"@":"Multiply","lhs":{"expr":57},"rhs":{"expr":25}},{"@":"AtLaunch","operand":{"expr":66}},{"@":"Subtract","lhs":{"expr":63},"rhs":{"expr":2}},{"@":"Multiply","lhs":{"expr":68},"rhs":{"expr":3}},{"@":"AtLaunch","operand":{"expr":69}},{"@":"Literal","dtype":{"dtype":"i64"},"bits":128},{"@":"Multiply","lhs":{"expr":70},"rhs":{"expr":71}},{"@":"AtLaunch","operand":{"expr":72}},{"@":"Multiply","lhs":{"expr":63},"rhs":{"expr":22}},{"@":"AtLaunch","operand":{"expr":74}},{"@":"Multiply","lhs":{"expr":63},"rhs":{"expr":71}},{"@":"AtLaunch","operand":{"expr":76}},{"@":"Minimum","lhs":{"expr":27},"rhs":{"expr":34}},{"@":"Literal","dtype":{"dtype":"i64"},"bits":33554432},{"@":"Minimum","lhs":{"expr":78},"rhs":{"expr":79}},{"@":"Literal","dtype":{"dtype":"i64"},"bits":33554431},{"@":"Add","lhs":{"expr":78},"rhs":{"expr":81}},{"@":"FloorDivide","lhs":{"expr":82},"rhs":{"expr":79}}]}'
...
