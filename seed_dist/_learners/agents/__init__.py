"""One folder an agent, and what agents share: returns, replay and the optimiser."""
