import json
import os

from tests.support import mflctl, shared


def test_a_set_is_prepared_from_its_archive_and_then_listed(tmp_path):
    env = os.environ | {"XDG_CACHE_HOME": str(tmp_path)}
    done = mflctl("data", "HAPT", shared("data/hapt/raw-sample.tar.gz"), env=env)
    assert "651 of 10,411 samples; acc 128x3, gyro 128x3" in done.stdout
    listing = json.loads(mflctl("data", "--json", env=env).stdout)
    assert [name for name, about in listing.items() if about["prepared"]] == ["hapt"]


def test_bad_input_names_the_fix(tmp_path):
    assert "Did you mean 'crema-d'" in mflctl("data", "cremad", tmp_path, status=2).stderr
    assert "Found no HAPT signals" in mflctl("data", "hapt", tmp_path, status=2).stderr
