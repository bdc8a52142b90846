// Gives convolutions and pools their named ops back, which alone the SPIR-V back end vectorizes.
// Other ops stay generic: IREE would take a named elementwise op for the root.
#p = #linalg.iterator_type<parallel>
#r = #linalg.iterator_type<reduction>
!op = !transform.any_op

module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%module: !op {transform.readonly}) {
    // The batch loop comes back as reshapes, which fold into a padded result only if it is a buffer.
    // A dispatch that only copies must keep its tensors, or it does not compile.
    %generics = transform.structured.match ops{["linalg.generic"]} in %module : (!op) -> !op
    %computing = transform.get_parent_op %generics <op_name = "func.func", deduplicate> : (!op) -> !op
    %on_buffers = transform.apply_registered_pass "iree-codegen-bufferize-dispatch-tensor-load-store"
        to %computing : (!op) -> !op
    %batched = transform.apply_registered_pass "iree-codegen-insert-batch-dim-for-batchless-conv"
        to %on_buffers : (!op) -> !op
    %clean = transform.apply_registered_pass "iree-codegen-cleanup-buffer-alloc-view"
        to %batched : (!op) -> !op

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
