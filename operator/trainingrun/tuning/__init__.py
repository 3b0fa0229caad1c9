"""The Bayesian sampler. It runs in a process of its own, and nothing else imports Optuna."""
