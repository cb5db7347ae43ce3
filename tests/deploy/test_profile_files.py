import pytest

from deploy.profile_files import load_profiles, save_profile, shipped_names
from mfl_base.errors import InputError
from protocol.device import Profile


def test_shipped_profiles_are_marked_as_estimates_and_give_their_sources():
    names = shipped_names()
    assert set(names) >= {"pi-zero-2w", "pi3", "pi4", "pi5", "jetson-nano", "orin-nano"}
    for name, profile in zip(names, load_profiles([name.upper() for name in names]), strict=True):
        assert (profile.name, profile.source, profile.energy_source) == (
            name,
            "estimate",
            "modelled",
        )
        assert "github.com" in profile.note
        assert profile.flops_per_s > 0 and profile.busy_w > 0


def test_a_runs_profiles_come_back_in_natural_order(tmp_path):
    saved = [
        Profile(name=f"client-{k}", source="measured", seconds_per_sample={"a": k / 7}, busy_w=2)
        for k in (1, 2, 10)
    ]
    folder = tmp_path / "a [run]" / "profiles"
    for profile in saved:
        save_profile(profile, folder / f"{profile.name}.json")
    assert load_profiles([str(folder)]) == load_profiles([str(folder.parent)]) == saved
    assert load_profiles([str(folder / "client-10.json"), "pi4"])[0] == saved[2]


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (None, "holds no profile"),
        ("{", "not valid JSON"),
        ('{"name": "a", "source": "nominal", "busy_w": 1}', "tells no speed"),
        ('{"name": "a", "source": "nominal", "bussy_w": 1}', "Did you mean 'busy_w'"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(tmp_path, content, complaint):
    if content:
        (tmp_path / "a.json").write_text(content)
    with pytest.raises(InputError, match=complaint):
        load_profiles([str(tmp_path)])


def test_a_mistyped_name_gets_the_nearest():
    with pytest.raises(InputError, match="Did you mean 'jetson-nano'"):
        load_profiles(["jetson_nano"])
