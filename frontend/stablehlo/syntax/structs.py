"""The fields of attributes such as `#stablehlo.gather<offset_dims = [1], index_vector_dim = 1>`."""

from collections.abc import Iterator

from xdsl.utils.hints import isa

CONVOLUTION_ROLES = {
    "input": {"b": "batch", "f": "feature"},
    "kernel": {"o": "output_feature", "i": "input_feature"},
    "output": {"b": "batch", "f": "feature"},
}
"""For each tensor of a convolution, the labels and the names of its dimensions but the spatial."""

DOT_FIELDS = {
    f"{side}_{role}_dims": f"{side}_{spelling}_dimensions"
    for role, spelling in (("batch", "batching"), ("contracting", "contracting"))
    for side in ("lhs", "rhs")
}
"""The field for each setting of `hlo.dot`."""

FIELDS: dict[str, tuple[str, ...]] = {
    "channel_handle": ("handle", "type"),
    "conv": (
        *(
            f"{x}_{role}_dimension"
            for x, roles in CONVOLUTION_ROLES.items()
            for role in roles.values()
        ),
        *(f"{x}_spatial_dimensions" for x in CONVOLUTION_ROLES),
    ),
    "dot": tuple(DOT_FIELDS.values()),
    "gather": (
        *("offset_dims", "collapsed_slice_dims", "start_index_map", "index_vector_dim"),
        *("operand_batching_dims", "start_indices_batching_dims"),
    ),
    "ragged_dot": (
        *DOT_FIELDS.values(),
        "dot_dimension_numbers",
        "lhs_ragged_dimensions",
        "rhs_group_dimensions",
    ),
    "scatter": (
        *("update_window_dims", "inserted_window_dims", "scatter_dims_to_operand_dims"),
        *("index_vector_dim", "input_batching_dims", "scatter_indices_batching_dims"),
    ),
}


def convolution_fields(layouts: object) -> Iterator[tuple[str, object]]:
    """The fields that `[b, 0, f]x[0, i, o]->[b, 0, f]` stands for. A misfit raises ValueError."""
    if not (isa(layouts, tuple[tuple[int | str, ...], ...]) and len(layouts) == 3):
        raise ValueError("dim_numbers must be three lists, such as [b, f]x[i, o]->[b, f]")
    for (tensor, roles), labels in zip(CONVOLUTION_ROLES.items(), layouts, strict=True):
        spatial = range(len(labels) - 2)
        if {*roles, *spatial} != set(labels):
            expected = ", ".join(map(str, (*roles, *spatial)))
            raise ValueError(f"dim_numbers must label each dimension of the {tensor}: {expected}")
        yield from ((f"{tensor}_{role}_dimension", labels.index(x)) for x, role in roles.items())
        yield f"{tensor}_spatial_dimensions", tuple(map(labels.index, spatial))
