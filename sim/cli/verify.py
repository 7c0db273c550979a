"""`omnipipe verify`."""

from sim.cli.options import AsJson, Plugins, ScenarioFile, Settings, open_study
from sim.cli.output import print_err, print_json, print_table


def verify(
    scenario: ScenarioFile, settings: Settings = None, plugins: Plugins = None, as_json: AsJson = False
) -> None:
    """Prove, byte by byte, that every point's schedules perform their collectives."""
    from sim.cli.rows import format_cell
    from sim.studies.verify import require_proof, verify_points

    study = open_study(scenario, settings, plugins)
    found = list(verify_points(study))
    rows = [
        study.cells(result.point)
        | {
            "algorithm_used": result.algorithms,
            "schedules": result.schedules,
            "status": result.status,
            "message": result.message,
        }
        for result in found
    ]
    if as_json:
        print_json(rows)
    else:
        names = [name for name in rows[0] if name != "message" or any(each.message for each in found)]
        headers = [name if name in study.sweep.keys else name.replace("_", " ") for name in names]
        print_table(
            headers,
            [[format_cell(study, name, row[name]) for name in names] for row in rows],
            keys=len(study.sweep.keys),
            context=headers,
        )
    require_proof(study, found)
    print_err(f"Verified {sum(each.status == 'ok' for each in found):,} of {len(found):,} points")
