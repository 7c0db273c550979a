"""Proof that a schedule performs its collective, by replaying on byte ranges the steps that are timed."""

from sim.collectives.verifier.verify import verify_schedule

__all__ = ["verify_schedule"]
