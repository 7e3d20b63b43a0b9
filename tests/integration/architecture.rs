//! Holds the modules to the table in `docs/architecture.md`.

use std::collections::BTreeSet;

use crate::reference::{files, found, read};

#[test]
fn each_module_uses_exactly_those_that_its_row_lists_and_they_are_above_it() {
    let (page, source) = (read("docs/architecture.md"), files("src".as_ref()));
    let modules = found(r"(?m)^(?:pub )?mod (\w+);", &read("src/lib.rs"));
    let mut above = BTreeSet::new();
    for row in page.lines().filter(|line| line.starts_with("| `")) {
        let cells: Vec<_> = row.split('|').map(|cell| found("`(.+?)`", cell)).collect();
        let (module, allowed) = (cells[1].first().unwrap(), &cells[3]);
        let is_its_code = |path: &&std::path::PathBuf| {
            let within = path.strip_prefix(testbed::repository().join("src")).unwrap().with_extension("");
            within.starts_with(module) && !within.ends_with("tests")
        };
        let without_tests = |path| read(path).split("#[cfg(test)]\nmod tests {").next().unwrap().to_owned();
        let code: String = source.iter().filter(is_its_code).map(without_tests).collect();
        let named =
            found(r"crate::(\w+|\{[\w, ]+\})", &code).into_iter().flat_map(|path| found(r"(\w+)", &path));
        let used: BTreeSet<_> = named.filter(|name| modules.contains(name) && name != module).collect();
        assert_eq!(&used, allowed, "{module}");
        assert!(used.is_subset(&above), "{module} uses a module below it");
        above.insert(module.clone());
    }
    assert_eq!(above, modules);
}
