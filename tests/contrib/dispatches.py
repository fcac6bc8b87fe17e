"""Counting a model's dispatches on devices that are not there."""

from dataclasses import replace

from plans.test_plans import LARGE_GPU, plan_for

DEVICES = {
    "a large GPU": LARGE_GPU,
    "its fragment stage": replace(
        LARGE_GPU, stage="fragment", shared_memory_bytes=0, max_buffer_texels=0
    ),
    "a software renderer": replace(LARGE_GPU, is_software=True, loop_limit=65_535, processors=2),
}


def assert_no_more_dispatches(model, plain, feed):
    for name, device in DEVICES.items():
        optimised, original = (len(plan_for(device, m, feed).commands) for m in (model, plain))
        assert optimised <= original, name
