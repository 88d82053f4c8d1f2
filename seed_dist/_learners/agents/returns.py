"""Value targets and advantages, as pure functions of `[T, B]` tensors.

Within an episode a step bootstraps from the next observation's value. Where an episode ends it
takes `bootstrap`: 0 after a termination, and else the value of that episode's last observation.
"""

import tensorflow as tf


def _backward_sum(terms: tf.Tensor, decays: tf.Tensor) -> tf.Tensor:
    """x[t] = terms[t] + decays[t] · x[t + 1]."""
    return tf.scan(
        lambda x, step: step[0] + step[1] * x,
        (terms, decays),
        tf.zeros_like(terms[0]),
        reverse=True,
    )


def vtrace(
    log_ratios: tf.Tensor,
    rewards: tf.Tensor,
    values: tf.Tensor,
    bootstrap: tf.Tensor,
    ended: tf.Tensor,
    discounting: float,
    lambda_: float,
) -> tuple[tf.Tensor, tf.Tensor]:
    """Value targets and policy-gradient advantages, with both ratio clips at 1.

    Espeholt et al. 2018, "IMPALA", equation 1 and section 4.2.

    Args:
        log_ratios: log π − log π_behaviour of each action. All but `values` are `[T, B]`.
        rewards: For each action.
        values: `[T + 1, B]`, of each observation acted on, and of the one after the last.
        bootstrap: As above.
        ended: Where an episode ended, by its rules or by a time limit.
        discounting: The discount of one step.
        lambda_: Multiplies each trace coefficient.
    """
    ratios = tf.exp(tf.minimum(log_ratios, 0.0))
    values, next_values = values[:-1], tf.where(ended, bootstrap, values[1:])
    errors = rewards + discounting * next_values - values
    goes_on = tf.where(ended, 0.0, discounting)
    corrections = _backward_sum(ratios * errors, goes_on * lambda_ * ratios)
    later = tf.concat([corrections[1:], tf.zeros_like(corrections[:1])], 0)
    return values + corrections, ratios * (errors + goes_on * later)
