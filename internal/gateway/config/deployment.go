package config

import (
	"math"
	"time"

	"go.yaml.in/yaml/v3"
)

// Ray Serve's defaults for an app that scales.
const (
	autoMaxReplicas = 100
	targetOngoing   = 2
	// llmTargetOngoing is ray.serve.llm's own. No load reaches it, so such an app doesn't grow unless it says when to.
	llmTargetOngoing = 1e9
	lookBackPeriod   = 30 * time.Second
	upscaleDelay     = 30 * time.Second
	downscaleDelay   = 10 * time.Minute
)

// readDeployment reads how many replicas an app has, what each holds and how many requests each takes.
func readDeployment(v value, app *App, defaultTarget float64) {
	idle := []string{"user_config", "max_replicas_per_node", "placement_group_strategy", "gang_scheduling_config",
		"graceful_shutdown_timeout_s", "graceful_shutdown_wait_loop_s", "health_check_period_s", "health_check_timeout_s",
		"logging_config", "request_router_config", "max_constructor_retry_count", "is_driver_deployment",
		"placement_group_bundle_label_selector", "deployment_actors", "rolling_update_percentage", "max_surge_percent", "version"}
	o := v.object(append(idle, "name", "route_prefix", "num_replicas", "autoscaling_config", "max_ongoing_requests",
		"max_concurrent_queries", "max_queued_requests", "backpressure_config", "ray_actor_options", "placement_group_bundles")...)
	o.ignore("a full queue always gives a 503", "backpressure_config")
	o.ignore("", idle...)

	if prefix := readPrefix(o.get("route_prefix")); prefix != "" {
		if app.Prefix != "" && app.Prefix != prefix {
			o.get("route_prefix").fail("is %s, but the app's is %s: keep one of them", prefix, app.Prefix)
		}
		app.Prefix = prefix
	}
	readReplicas(o.get("num_replicas"), o.get("autoscaling_config"), app, defaultTarget)
	app.MaxOngoing = either(o.get("max_ongoing_requests"), o.get("max_concurrent_queries")).integer(1, app.MaxOngoing)
	if queued := o.get("max_queued_requests"); queued.set() {
		limit := queued.integer(-1, -1)
		if limit == 0 {
			queued.fail("must be at least 1, or -1 for no limit")
		}
		app.MaxQueued = max(limit, 0)
	}

	hints := []string{"num_cpus", "memory", "object_store_memory", "resources", "accelerator_type", "label_selector", "fallback_strategy"}
	actor := o.get("ray_actor_options").object(append(hints, "num_gpus", "runtime_env")...)
	actor.ignore("a replica is placed by its devices' memory alone", hints...)
	readRuntimeEnv(actor.get("runtime_env"), app)
	// An actor with no GPU of its own is how Ray users leave them all to the engine.
	if gpus := actor.get("num_gpus").number(0, 0); gpus > 0 {
		app.Options.NumGPUs = gpus
	}
	readBundles(o.get("placement_group_bundles"), app)
}

// amount is how much of a resource a bundle has.
func amount(bundle value, resource string) float64 {
	return bundle.anyKeys().get(resource).number(0, 0)
}

// readBundles books the GPUs of a placement group, which include the actor's own.
func readBundles(bundles value, app *App) {
	var total, largest float64
	for _, bundle := range bundles.list() {
		gpus := amount(bundle, "GPU")
		total, largest = total+gpus, max(largest, gpus)
	}
	switch {
	case largest >= 1:
		app.Options.NumGPUs = math.Ceil(total)
	case largest > 0:
		app.Options.NumGPUs = largest // That share of each rank's device.
	}
}

func readReplicas(count, scaling value, app *App, defaultTarget float64) {
	auto := count.is(yaml.ScalarNode) && count.text() == "auto"
	if count.set() && !auto {
		if scaling.set() {
			count.fail("can't be a number beside autoscaling_config: remove one of them")
		}
		app.MinReplicas = count.integer(1, 1)
		app.MaxReplicas = app.MinReplicas
		return
	}
	if !auto && !scaling.set() {
		return
	}

	idle := []string{"metrics_interval_s", "smoothing_factor",
		"upscale_smoothing_factor", "downscale_smoothing_factor", "upscaling_factor", "downscaling_factor",
		"aggregation_function", "policy"}
	o := scaling.object(append(idle, "min_replicas", "max_replicas", "initial_replicas", "target_ongoing_requests",
		"target_num_ongoing_requests_per_replica", "look_back_period_s", "upscale_delay_s", "downscale_delay_s", "downscale_to_zero_delay_s")...)
	o.ignore("", idle...)

	app.MinReplicas = o.get("min_replicas").integer(0, 1)
	app.MaxReplicas = max(app.MinReplicas, 1)
	if auto {
		app.MaxReplicas = max(app.MinReplicas, autoMaxReplicas)
	}
	most := o.get("max_replicas")
	if app.MaxReplicas = most.integer(1, app.MaxReplicas); app.MaxReplicas < app.MinReplicas {
		most.fail("is %d, below min_replicas, %d", app.MaxReplicas, app.MinReplicas)
	}
	app.InitialReplicas = o.get("initial_replicas").integer(0, 0)
	target := either(o.get("target_ongoing_requests"), o.get("target_num_ongoing_requests_per_replica"))
	if auto {
		defaultTarget = targetOngoing
	}
	if app.TargetOngoing = target.number(0, defaultTarget); app.TargetOngoing == 0 {
		target.fail("must be above 0")
	} else if app.TargetOngoing == llmTargetOngoing && !target.set() && app.MaxReplicas > max(app.MinReplicas, 1) {
		most.note("max_replicas has no effect: as in ray.serve.llm, load adds no replica unless target_ongoing_requests is set")
	}
	app.LookBack = o.get("look_back_period_s").seconds(lookBackPeriod)
	app.UpscaleDelay = o.get("upscale_delay_s").seconds(upscaleDelay)
	app.DownscaleDelay = o.get("downscale_delay_s").seconds(downscaleDelay)
	// Here zero means at once; to the fleet it would mean never.
	app.IdleDelay = max(o.get("downscale_to_zero_delay_s").seconds(app.DownscaleDelay), time.Nanosecond)
}
