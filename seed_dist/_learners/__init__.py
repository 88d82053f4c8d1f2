"""PPO, V-trace and SAC, built on the library in `_src`. Private: see docs/architecture.md."""
