"""The ops for which PyTorch's own code will do."""


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# They move, choose or compare elements, or round once, so their results are the same on every machine.
EXACT = _names("""
    empty empty_like empty_strided empty_permuted new_empty new_empty_strided zeros ones full new_zeros
    new_ones new_full zeros_like ones_like full_like scalar_tensor eye fill zero copy _to_copy clone
    lift_fresh_copy _local_scalar_dense _pin_memory _efficientzerotensor resize resize_as set cat stack repeat
    repeat_interleave flip roll rot90 tril triu diag_embed block_diag constant_pad_nd reflection_pad1d
    reflection_pad2d reflection_pad3d replication_pad1d replication_pad2d replication_pad3d pixel_shuffle
    pixel_unshuffle channel_shuffle im2col slice_backward select_backward diagonal_backward slice_scatter
    select_scatter diagonal_scatter as_strided_scatter index _unsafe_index _unsafe_masked_index index_select
    gather take embedding masked_select masked_fill masked_scatter masked_scatter_backward index_fill where
    nonzero nonzero_static count_nonzero _pack_padded_sequence _chunk_cat alias_copy as_strided_copy
    diagonal_copy expand_copy narrow_copy permute_copy split_with_sizes_copy squeeze_copy t_copy
    transpose_copy unbind_copy unfold_copy unsqueeze_copy view_copy slice_copy select_copy split_copy
    detach_copy eq ne lt le gt ge equal isnan isinf isposinf isneginf isin signbit all any logical_and
    logical_or logical_xor logical_not bucketize searchsorted _assert_async _is_all_true _is_any_true
    _nested_tensor_from_mask_left_aligned argmax argmin max min aminmax cummax cummin _cummax_helper
    _cummin_helper median nanmedian _unique _unique2 unique_dim unique_consecutive neg sign ceil floor
    trunc frac frexp copysign nextafter heaviside nan_to_num threshold
    threshold_backward hardshrink
    max_pool2d_with_indices max_pool3d_with_indices adaptive_max_pool2d adaptive_max_pool3d
    fractional_max_pool2d fractional_max_pool3d upsample_nearest1d upsample_nearest3d
    _upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d complex
    _amp_foreach_non_finite_check_and_unscale _amp_update_scale round.default conj_physical _conj_physical
    _to_dense _to_sparse sparse_dim dense_dim _sparse_coo_tensor_with_dims_and_tensors
""")

# PyTorch's decomposition, in Python, is made of ops that are covered.
DECOMPOSED = _names("""
    addr _addmm_activation trace linalg_cross renorm norm linspace round.decimals sinc logit
    logit_backward logaddexp2 xlogy special_xlog1py special_entr special_ndtr deg2rad rad2deg mvlgamma
    leaky_relu leaky_relu_backward elu elu_backward celu mish mish_backward hardsigmoid hardsigmoid_backward
    hardswish hardswish_backward softshrink glu glu_backward log_sigmoid_backward
    _prelu_kernel _prelu_kernel_backward nll_loss_backward
    nll_loss2d_backward mse_loss mse_loss_backward smooth_l1_loss smooth_l1_loss_backward huber_loss
    huber_loss_backward binary_cross_entropy_backward soft_margin_loss
    soft_margin_loss_backward multi_margin_loss multilabel_margin_loss_forward
    _native_batch_norm_legit_no_training _batch_norm_with_update _batch_norm_no_update batch_norm_backward
    _weight_norm_interface _unsafe_masked_index_put_accumulate
""")

# Its kernel, in C++, only calls ops that are covered.
COMPOSITE = _names("""
    rand rand_like randn randn_like randint_like hann_window hamming_window blackman_window bartlett_window
    _trilinear affine_grid_generator dist _euclidean_dist binary_cross_entropy_with_logits conv_tbc
    rrelu_with_noise_backward allclose ldexp
""")
