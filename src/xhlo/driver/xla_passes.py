"""XLA's names of passes, and what does their work here."""

_COUNTERPARTS = {
    "hlo-combine-all-reduces": "all-reduce-combiner cpu-all-reduce-combiner",
    "hlo-cse": "cse",
    "hlo-dce": "dce",
    "hlo-dissolve-fusions{all=true}": "defuser",
    "hlo-expand-batch-norm": "batchnorm_expander",
    "hlo-expand-cholesky": "cholesky_expander",
    "hlo-expand-rng": "rng-expander",
    "hlo-expand-rng-bit-generator": "rng-bit-generator-expander",
    "hlo-expand-select-and-scatter": "select_and_scatter_expander",
    "hlo-expand-triangular-solve": "triangular_solve_expander",
    "hlo-flatten-tuples": "tuple-simplifier",
    "hlo-fuse": "fusion multi_output_fusion priority-fusion",
    "hlo-fuse{merge=false}": "fusion-wrapper",
    "hlo-inline": "call-inliner",
    "hlo-order-ops": "hlo-memory-scheduler",
    "hlo-simplify": "algsimp constant_folding simplification transpose-folding",
    "hlo-simplify-loops": "simplify-while-loops while-loop-constant-sinking "
    "while-loop-invariant-code-motion while-loop-trip-count-annotator",
}

COUNTERPARTS = {name: ours for ours, names in _COUNTERPARTS.items() for name in names.split()}
"""The pass that runs for each name. It often does the work of several of XLA's."""

_REASONS = {
    "hlo-simplify has the local rewrites": "batch-dot-simplification broadcast_canonicalizer "
    "convert-mover gather_simplifier reshape-mover scatter_simplifier simplify-conditional "
    "simplify-fp-conversions simplify-sorts slice-sinker zero_sized_hlo_elimination",
    "hlo-lower-fusions takes these ops as they are": "bitcast_dtypes_expander comparison-expander "
    "convolution-canonicalization convolution-group-converter dot_decomposer gather_expander "
    "logistic-expander map-inline operand_upcaster reduce-decomposer reshape-decomposer "
    "result_caster scatter_expander stable-sort-expander topk-decomposer",
    "hlo-choose-schedules decides how work is split": "cpu-parallel-task-assigner "
    "reduce-window-rewriter tree_reduction_rewriter",
    "hlo-fuse merges kernels that share data": "dot-merger fusion_merger",
    "hlo-inline copies each function to its calls": "flatten-call-graph",
    "hlo-merge-fusions has equal kernels compiled once": "computation-deduplicator",
    "hlo-pack-weights lays out weights, and all else is row-major": "layout-assignment",
    "hlo-recompute-wide computes large values again": "rematerialization",
    "hlo-restore-ops finds a top-k in an optimised dump": "topk-rewriter",
    "hlo-simplify-loops unrolls short loops": "while_loop_unroller",
    "loop-bufferize inserts the copies": "copy-insertion",
    "loop-legalize-types converts narrow floats, in each kernel": "float-normalization-bf16",
    "hlo-opt verifies after every pass": "hlo-verifier",
    "a module must be partitioned already": "sharding-propagation shardy-xla spmd-partitioning",
}

REASONS = {name: reason for reason, names in _REASONS.items() for name in names.split()}
"""Why there is no pass to run for each of these."""
