from mflctl import options


def command(run: options.RunFolder = None, as_json: options.Json = False) -> None:
    """Say how a run and its parts are doing."""
    from mflctl.care import print_status

    print_status(run, as_json=as_json)
