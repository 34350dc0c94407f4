package options

import "strings"

// ignoredGroups lists vLLM's options that leave the output as it is, with those of its older
// releases that scripts still have. Each group names them by the kind of value that they take.
var ignoredGroups = []struct{ switches, values, objects, lists string }{
	// These concern a separate draft model, and figures for each request's drafts.
	{values: `per_request_spec_decode_metrics speculative_draft_tensor_parallel_size`},
	// Only the text model runs, and a request with an image or a sound is refused by itself.
	{
		switches: `disable_chunked_mm_input disable_mm_preprocessor_cache enable_multimodal_encoder_data_parallel
			interleave_mm_strings mm_device_do_normalize mm_encoder_fp8_scale_save_every_wrap
			skip_mm_profiling trust_request_mm_kwargs`,
		values: `allowed_local_media_path encoder_cache_size mm_encoder_attn_backend mm_encoder_attn_dtype mm_encoder_fp8_scale_path
			mm_encoder_fp8_scale_save_margin mm_encoder_fp8_scale_save_path mm_encoder_tp_mode mm_hasher_algorithm
			mm_ipc_gpu_memory_gb mm_processor_cache_gb mm_processor_cache_type mm_processor_device mm_shm_cache_buffer_name
			mm_shm_cache_max_object_size_mb mm_tensor_ipc video_pruning_method video_pruning_rate`,
		objects: `ec_events_config ec_manager_config ec_transfer_config limit_mm_per_prompt media_io_kwargs mm_processor_kwargs`,
		lists:   `allowed_media_domains`,
	},
	// These tune how vLLM holds adapters. Here every layer that an adapter changes is applied, in the model's dtype.
	{
		switches: `enable_lora_embedding_modules enable_mixed_moe_lora_format enable_moe_shared_loras enable_tower_connector_lora
			fully_sharded_loras specialize_active_lora`,
		values: `lora_dtype lora_extra_vocab_size lora_split_k_reduction max_cpu_loras max_expert_lora_rank max_lora_cls_labels`,
		lists:  `lora_target_modules`,
	},
	// These only add to vLLM's logs, metrics and traces.
	{
		switches: `aggregate_engine_logging cudagraph_metrics disable_log_requests disable_log_stats enable_layerwise_nvtx_tracing
			enable_log_deltas enable_log_outputs enable_log_requests enable_logging_iteration_details enable_mfu_metrics
			enable_server_load_tracking eplb_log_balancedness fail_on_environ_validation jit_monitor_verbose kv_cache_metrics
			log_error_stack ray_workers_use_nsight use_tqdm_on_load`,
		values: `disable_access_log_for_endpoints jit_monitor_mode kv_cache_metrics_sample log_config_file max_log_len
			otlp_traces_endpoint show_hidden_metrics_for_version`,
		objects: `custom_histogram_buckets kv_events_config logging_config profiler_config watchdog_config`,
		lists:   `collect_detailed_traces`,
	},
	// These say how GPUs divide the work, which changes no result.
	{
		switches: `dcp_q_replicate disable_custom_all_reduce disable_nccl_for_dp_synchronization enable_batch_sharded_sampling
			enable_dbo enable_elastic_ep enable_ep_weight_filter enable_eplb enable_expert_parallel enable_fault_tolerance
			enable_hc_sp enable_nccl_comm_suspend enable_prefill_hold numa_bind`,
		values: `all2all_backend all2all_timeout_seconds cp_kv_cache_interleave_size cpu_distributed_timeout_seconds
			data_parallel_address data_parallel_coordinator_startup_timeout_seconds data_parallel_rpc_port
			data_parallel_supervisor_port dbo_decode_token_threshold dbo_prefill_token_threshold dbo_schedule dcp_comm_backend
			dcp_kv_cache_interleave_size decode_context_parallel_size distributed_timeout_seconds
			dp_supervisor_probe_failure_threshold dp_supervisor_probe_interval_s dp_supervisor_probe_timeout_s dp_sync_interval
			elastic_ep_max_dp_size eplb_step_interval eplb_window_size expert_placement_strategy
			headless_client_handshake_address master_addr master_port num_redundant_experts
			pp_microbatch_min_tokens prefill_context_parallel_size prefill_hold_max_wait prefill_hold_ttft_weight ubatch_size`,
		objects: `eplb_config fault_tolerance_config`,
		lists:   `numa_bind_cpus numa_bind_nodes`,
	},
	// These tune the caches and the scheduler.
	{
		switches: `async_scheduling disable_hybrid_kv_cache_manager disable_sliding_window enable_chunked_prefill
			enable_extensible_kv_cache enable_mamba_cache_stochastic_rounding enable_mamba_shared_prefix_checkpoint
			kv_sharing_fast_prefill long_prefill_token_threshold_adaptive multi_step_stream_outputs scheduler_reserve_full_isl
			swa_bounded_replay use_replayssm use_v2_block_manager`,
		values: `async_scheduling_depth block_size cache_aware_admission_threshold cache_aware_admission_window
			kv_offloading_backend kv_offloading_size long_prefill_token_threshold mamba_block_size mamba_cache_dtype
			mamba_cache_mode mamba_cache_philox_rounds mamba_ssm_cache_dtype max_async_kv_loads_per_step
			max_long_partial_prefills max_num_active_seqs max_num_inflight_kv_loads max_num_partial_prefills
			max_num_queued_reqs max_num_queued_tokens max_num_scheduled_tokens max_paddings num_gpu_blocks_override
			num_lookahead_slots num_scheduler_steps offload_backend offload_num_in_group offload_prefetch_step preemption_mode
			prefill_schedule_interval prefix_cache_retention_interval prefix_caching_hash_algo prefix_match_unit
			replayssm_buffer_len scheduler_cls scheduler_delay_factor stream_interval
			swap_space watermark`,
		objects: `kv_transfer_config`,
		lists:   `cpu_offload_params offload_params`,
	},
	// These choose among vLLM's kernels, compilers and allocators.
	{
		switches: `disable_cascade_attn enable_cumem_allocator enable_flash_late_interaction enable_flashinfer_autotune
			enable_shm_tensor_arena enable_sleep_mode guided_decoding_disable_fallback monokernel sleep_mode_offload_cudagraph use_fp64_gumbel`,
		values: `attention_backend gdn_prefill_backend guided_decoding_backend kda_decode_backend kda_prefill_backend linear_backend
			mamba_backend mamba_prefill_backend mamba_ssu_algorithm max_context_len_to_capture max_cudagraph_capture_size
			max_seq_len_to_capture model_impl moe_backend optimization_level performance_mode sleep_mode_backend
			sparse_indexer_topk_backend`,
		objects: `additional_config attention_config compilation_config engram_config ir_op_priority kernel_config`,
		lists:   `cuda_graph_sizes cudagraph_capture_sizes sleep_preserve_parameter_names`,
	},
	// These tune vLLM's loaders, or name code, which hotseat never runs. A plugin only adds names
	// of parsers, and a name that isn't built in is refused by itself.
	{
		switches: `allow_deprecated_quantization checkpoint_prepare_on_startup release_weight_page_cache shuffle_safetensors_files
			trust_remote_code`,
		values: `code_revision config_format max_parallel_loading_workers reasoning_parser_plugin safetensors_load_strategy
			safetensors_prefetch_block_size safetensors_prefetch_num_threads tool_parser_plugin`,
		objects: `model_loader_extra_config model_share_config pt_load_map_location`,
		lists:   `ignore_patterns`,
	},
	// These tune vLLM's web server, or turn on what is always on here.
	{
		switches: `allow_credentials cohere_is_reasoning_model disable_fastapi_docs
			disable_frontend_multiprocessing enable_offline_docs enable_prompt_tokens_details enable_reasoning
			enable_request_id_headers enable_ssl_refresh enable_tokenizer_info_endpoint`,
		values: `api_server_count cohere_format endpoint_plugin_stop_timeout fingerprint_mode
			fingerprint_value h11_max_header_count h11_max_incomplete_event_size max_tokenize_tokens renderer_num_workers
			sse_keep_alive_interval ssl_ca_certs tokenizer_pool_size`,
	},
}

func ignoredKeys() (keys []key) {
	add := func(kind kind, names string) {
		for name := range strings.FieldsSeq(names) {
			keys = append(keys, key{name: name, kind: kind, set: func(*Options, any) error { return noEffect("") }})
		}
	}
	for _, group := range ignoredGroups {
		add(toggle, group.switches)
		add(scalar, group.values)
		add(object, group.objects)
		add(list, group.lists)
	}
	return keys
}
