//! A local index of tiny wheels.

use super::{Home, PYTHON, succeed};

/// Its arguments are a name, a version and what it needs. `NAME.late` is for importing later.
const MAKE_WHEEL: &str = r#"
import sys, zipfile
name, version, *needs = sys.argv[1:]
with zipfile.ZipFile(f"{name}-{version}-py3-none-any.whl", "w") as wheel:
    for module in ("__init__", "late"): wheel.writestr(f"{name}/{module}.py", f"VERSION = {version}")
    info, needs = f"{name}-{version}.dist-info", "".join(f"Requires-Dist: {it}\n" for it in needs)
    wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}")
    wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
    wheel.writestr(f"{info}/RECORD", "")
"#;

pub fn publish(home: &Home, wheel: &str) {
    succeed(home.command(&*PYTHON).args(["-c", MAKE_WHEEL]).args(wheel.split(' ')));
}

pub fn home_with_index() -> Home {
    let home = Home::new().env("PIP_NO_INDEX", "1");
    ["greeter 1 helper", "helper 1", "other 1"].iter().for_each(|wheel| publish(&home, wheel));
    let index = home.path("project");
    home.env("PIP_FIND_LINKS", index)
}

/// Code that imports `module`, and gives the number of files that had to be compiled for that.
pub fn files_compiled_for(module: &str) -> String {
    format!(
        "import sys\nevents = []\nsys.addaudithook(lambda event, _, add=events.append: add(event))\n\
         import {module}\nevents.count('compile')"
    )
}
