"""SEED RL's R2D2 script, which also prints its loss, since it logs none. For `run.py`."""

import runpy


def main():
    import environments
    import tensorflow as tf
    from seed_rl.agents.r2d2 import learner

    compute = learner.compute_loss_and_priorities

    def printing(*arguments, **keywords):
        losses, priorities = compute(*arguments, **keywords)
        tf.print("R2D2's loss:", tf.reduce_mean(losses))
        return losses, priorities

    learner.compute_loss_and_priorities = printing
    environments.use_ale()
    runpy.run_module("seed_rl.atari.r2d2_main", run_name="__main__")


if __name__ == "__main__":
    main()
