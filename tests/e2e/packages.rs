//! `mcp-bridge packages`, from a local index. This suite runs on every runtime.

use crate::support::{Home, PYTHON, assert_contains, pods_are_excepted, succeed};

const MAKE_INDEX: &str = r#"
import tarfile, zipfile
for name, needs in (("greeter", "Requires-Dist: helper\n"), ("helper", "")):
    with zipfile.ZipFile(f"{name}-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{name}.py", f"NAME = '{name}'")
        wheel.writestr(f"{name}-1.0.dist-info/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n{needs}")
        wheel.writestr(f"{name}-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{name}-1.0.dist-info/RECORD", "")
open("setup.py", "w").write("import os; open(os.path.expanduser('~/build-script-ran'), 'w')")
with tarfile.open("scripted-1.0.tar.gz", "w:gz") as source: source.add("setup.py", "scripted-1.0/setup.py")
"#;

#[test]
#[ignore = "needs pip, which a fresh machine may lack; .ci/run runs it"]
fn wheels_are_added_for_running_sessions_and_removed_whole() {
    let home = Home::new().env("PIP_NO_INDEX", "1");
    succeed(home.command(&*PYTHON).args(["-c", MAKE_INDEX]));
    let index = home.path("project");
    let home = home.env("PIP_FIND_LINKS", index);
    let mut client = home.start();
    client.run("import greeter").fails_with("`await runtime.install(\"greeter\")`");

    let added = succeed(&mut home.bridge(&["packages", "add", "greeter"]));
    assert_eq!(
        added,
        "PACKAGE  VERSION  WHY\ngreeter  1.0      added\nhelper   1.0      dependency\n"
    );
    assert_eq!(
        client.ok("import greeter, helper, os; greeter.NAME, os.access(helper.__file__, os.W_OK)"),
        if pods_are_excepted("Writable copies") {
            "('greeter', True)"
        } else {
            "('greeter', False)"
        }
    );

    assert_contains(&home.cli(&["packages", "add", "scripted"]).stderr, "nothing was changed");
    for source in [".", "scripted-1.0.tar.gz", "x @ file:///x"] {
        assert_contains(
            &home.cli(&["packages", "add", source]).stderr,
            "is not a package name or a wheel file",
        );
    }
    let installs =
        home.cli(&["audit", "--kind=sessions", "--operation=package_install", "--json"]).json();
    let [first, second] = [0, 1].map(|number| {
        format!(
            "{} {} {}",
            installs[number]["package_name"],
            installs[number]["version"],
            installs[number]["success"]
        )
    });
    assert_eq!([first, second], [r#""greeter" "1.0" true"#, r#""scripted" null false"#]);
    assert!(!home.path("build-script-ran").exists());
    assert_eq!(home.cli(&["packages", "list", "--json"]).json().as_array().unwrap().len(), 2);

    assert_contains(
        &succeed(&mut home.bridge(&["packages", "remove", "Greeter"])),
        "No packages are installed",
    );
    home.start().run("import helper").fails_with("No module named 'helper'");
}
