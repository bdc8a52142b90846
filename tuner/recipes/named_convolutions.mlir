// Gives convolutions and pools their named ops back, which alone the SPIR-V back end vectorizes.
// Other ops stay generic: IREE would take a named elementwise op for the root.
#p = #linalg.iterator_type<parallel>
#r = #linalg.iterator_type<reduction>
!op = !transform.any_op

module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%module: !op {transform.readonly}) {
    %convolutions = transform.structured.match ops{["linalg.generic"]}
        attributes{iterator_types = [#p, #p, #p, #p, #r, #r, #r]} in %module : (!op) -> !op
    %per_channel = transform.structured.match ops{["linalg.generic"]}
        attributes{iterator_types = [#p, #p, #p, #p, #r, #r]} in %module : (!op) -> !op
    %all = transform.merge_handles %convolutions, %per_channel : !op
    transform.foreach %all : !op {
    ^bb0(%each: !op):
      transform.sequence %each : !op failures(suppress) {
      ^bb0(%generic: !op):
        %named = transform.structured.specialize %generic : (!op) -> !op
      }
    }
    transform.yield
  }
}
