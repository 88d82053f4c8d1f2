"""From observations to actions: torsos, memory, `ActionHead`, and the learners' policy."""
