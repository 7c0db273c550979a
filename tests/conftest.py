from hypothesis import HealthCheck, settings

# Seeded and untimed, so that a run fails only because the code is wrong.
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
