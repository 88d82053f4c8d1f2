"""What a frame of Atari's size costs the learner's host, apart from any network.

It is the CPU time of the learner's process, which receives, records, batches and sends the frames.
"""

import time

import keras

import seed_dist

_ACTORS, _UNROLLS, _LENGTH, _UPDATES = 4, 32, 20, 30


def one_pixel(space):
    return keras.Sequential([keras.layers.Cropping2D(((0, 83), (0, 83))), keras.layers.Flatten()])


def microseconds_a_frame(envs_per_actor):
    marks = []
    seed_dist.train(
        None,
        env_factory="benchmarks.envs:Noise",
        env_kwargs={"side": 84},
        network=one_pixel,
        callback=lambda line, _: marks.append((time.process_time(), line["frames"])),
        agent="vtrace",
        num_actors=_ACTORS,
        num_envs=_ACTORS * envs_per_actor,
        batch_size=_UNROLLS,
        unroll_length=_LENGTH,
        log_frames=1,
        total_environment_frames=_UPDATES * _UNROLLS * _LENGTH,
    )
    (start, first), (end, last) = marks[_UPDATES // 3], marks[-1]
    return 1e6 * (end - start) / (last - first)


if __name__ == "__main__":
    for count in (4, 16):
        print(f"{count} environments an actor: {microseconds_a_frame(count):.0f} µs a frame")
