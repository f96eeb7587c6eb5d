from crawlerd.catalog.shared_config import SharedConfig, differences

OLD = SharedConfig("old", frozenset({"a"}), frozenset())


def test_differences_name_the_settings_briefly_and_without_secrets():
    other = SharedConfig("new", frozenset("bcdef"), frozenset({"https://me:hunter2@mill.example/index"}))
    assert differences(OLD, OLD) == []
    assert differences(other, OLD) == [
        "discoveryPushUrl differs",
        "networks adds b, c, d and 2 more",
        "networks lacks a",
        "staticIndexUrls adds https://mill.example/index",
    ]
