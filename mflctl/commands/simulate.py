from mflctl import options


def command(
    experiment: options.ExperimentFile = None,
    clients: options.Clients = None,
    rounds: options.Rounds = None,
    policy: options.Policy = None,
    task: options.Task = None,
    seed: options.Seed = None,
    out: options.Out = None,
    assignments: options.Set = None,
    as_json: options.Json = False,
) -> None:
    """Run an experiment in virtual time, in one process."""
    from mflctl.ending import conclude
    from mflctl.experiment_file import parse_assignments
    from mflctl.running import start

    flags = {"clients": clients, "rounds": rounds, "policy": policy, "task": task, "seed": seed}
    given = experiment, flags, parse_assignments(assignments or []), out
    with options.prints_aside():
        run = start(*given, virtual=True, show=True, started_s=options.STARTED_S)
    conclude(run, as_json=as_json)
