import pytest
from hypothesis import given
from hypothesis import strategies as st

from ccproxy.analysis.files.path_keys import PathKeyResolver

MACOS_PROJECT = "/Users/ann/shop"
WINDOWS_PROJECT = "C:\\Users\\ann\\shop"


def get_alias_tuples(resolver: PathKeyResolver, key):
    return [(alias.path, alias.kind, alias.same_key) for alias in resolver.get_aliases(key)]


@pytest.mark.parametrize(
    ("project", "path", "expected_key", "expected_kind"),
    [
        (MACOS_PROJECT, "cart.py", f"{MACOS_PROJECT}/cart.py", "relative"),
        (MACOS_PROJECT, f"{MACOS_PROJECT}/sub/../cart.py", f"{MACOS_PROJECT}/cart.py", "dots"),
        (MACOS_PROJECT, "~/shop/cart.py", f"{MACOS_PROJECT}/cart.py", "tilde"),
        (MACOS_PROJECT, f"{MACOS_PROJECT}/cafe\u0301.py", f"{MACOS_PROJECT}/café.py", "unicode"),
        (WINDOWS_PROJECT, "C:/Users/ann/shop/cart.py", f"{WINDOWS_PROJECT}\\cart.py", "windows"),
        (WINDOWS_PROJECT, "/c/Users/ann/shop/cart.py", f"{WINDOWS_PROJECT}\\cart.py", "windows"),
        (WINDOWS_PROJECT, "sub/cart.py", f"{WINDOWS_PROJECT}\\sub\\cart.py", "relative"),
    ],
)
def test_path_is_normalized_to_the_client_key(project, path, expected_key, expected_kind):
    resolver = PathKeyResolver(project, normalizes_unicode=True)
    assert resolver.resolve_key(path) == expected_key
    assert get_alias_tuples(resolver, expected_key) == [(path, expected_kind, True)]


@pytest.mark.parametrize(
    ("project", "key", "other_key", "expected_kind"),
    [
        (MACOS_PROJECT, f"{MACOS_PROJECT}/cart.py", f"{MACOS_PROJECT}/Cart.py", "case"),
        (MACOS_PROJECT, f"{MACOS_PROJECT}/café.py", f"{MACOS_PROJECT}/cafe\u0301.py", "unicode"),
        (MACOS_PROJECT, "/private/tmp/cart.py", "/tmp/cart.py", "symlink"),
        (WINDOWS_PROJECT, f"{WINDOWS_PROJECT}\\cart.py", f"c{WINDOWS_PROJECT[1:]}\\cart.py", "case"),
        (WINDOWS_PROJECT, f"{WINDOWS_PROJECT}\\cart.py", f"\\\\?\\{WINDOWS_PROJECT}\\cart.py", "windows"),
        ("/srv/shop", "/srv/shop/Makefile", "/srv/shop/makefile", None),
    ],
)
def test_keys_of_one_file_on_another_machine_are_linked(project, key, other_key, expected_kind):
    resolver = PathKeyResolver(project, normalizes_unicode=False)
    assert resolver.resolve_key(key) == key
    assert resolver.resolve_key(other_key) == other_key
    expected_aliases = [(other_key, expected_kind, False)] if expected_kind else []
    assert get_alias_tuples(resolver, key) == expected_aliases
    assert resolver.real_paths[key] is None


def test_symlink_is_resolved_if_the_files_exist(tmp_path):
    real_path = tmp_path.resolve() / "cart.py"
    link_path = tmp_path.resolve() / "basket.py"
    real_path.touch()
    link_path.symlink_to(real_path)
    resolver = PathKeyResolver(str(tmp_path), normalizes_unicode=False)
    link_key = resolver.resolve_key(str(link_path))
    assert resolver.get_linked_keys(link_key) == []
    real_key = resolver.resolve_key(str(real_path))
    assert resolver.get_linked_keys(real_key) == [str(link_path)]
    assert resolver.real_paths[str(link_path)] == str(real_path)


def test_tilde_path_resolves_by_suffix_if_the_home_directory_is_unknown():
    resolver = PathKeyResolver("/srv/shop", normalizes_unicode=False)
    key = resolver.resolve_key("/srv/shop/cart.py")
    assert resolver.resolve_key("~/shop/cart.py") == key
    assert resolver.resolve_key("~/other/cart.py") != key


@given(st.sampled_from([MACOS_PROJECT, WINDOWS_PROJECT]), st.text("ab./é\u0301~", min_size=1))
def test_key_resolution_is_idempotent(project, path):
    key = PathKeyResolver(project, normalizes_unicode=True).resolve_key(f"x/{path}")
    assert PathKeyResolver(project, normalizes_unicode=True).resolve_key(key) == key
