from typing import Annotated

from typer import Option

from mflctl import options


def command(
    experiment: options.ExperimentFile = None,
    clients: options.Clients = None,
    rounds: options.Rounds = None,
    policy: options.Policy = None,
    task: options.Task = None,
    seed: options.Seed = None,
    backend: options.Backend = None,
    inventory: options.Inventory = None,
    out: options.Out = None,
    assignments: options.Set = None,
    as_json: options.Json = False,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Print the Kubernetes manifests, and start nothing.")
    ] = False,
) -> None:
    """Run an experiment in wall-clock time, over MQTT."""
    from mflctl.ending import conclude
    from mflctl.experiment_file import parse_assignments
    from mflctl.running import preview, start

    flags = {"clients": clients, "rounds": rounds, "policy": policy, "task": task, "seed": seed}
    places = {"deploy.backend": backend, "deploy.inventory": inventory}
    given = experiment, flags | places, parse_assignments(assignments or [])
    if dry_run:
        with options.prints_aside():
            manifests = preview(*given)
        print(manifests)
        return
    with options.prints_aside():
        run = start(*given, out, virtual=False, show=True, started_s=options.STARTED_S)
    conclude(run, as_json=as_json)
