//! The shipped recipes against a corpus of real logs, which is not part of the project.

use std::path::Path;

use crate::sandbox::{Sandbox, repository};

/// Each folder of `$PIPE_CORPUS` is named for a recipe. Its `cases.tsv` gives each log, its verdict
/// and further arguments, and `NAME.csv` gives some columns of the rows of `NAME.log`.
#[test]
#[ignore = "needs a corpus of published logs in $PIPE_CORPUS"]
fn every_case_of_the_corpus_holds() {
    let (corpus, sandbox, mut cases) = (std::env::var("PIPE_CORPUS").unwrap(), Sandbox::new(), 0);
    for folder in std::fs::read_dir(corpus)
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.is_dir())
    {
        let recipe = repository(&format!("recipes/{}.toml", folder.file_name().unwrap().display()));
        for case in std::fs::read_to_string(folder.join("cases.tsv")).unwrap().lines().skip(1) {
            let [log, verdict, arguments, ..] = case.split('\t').collect::<Vec<_>>()[..] else {
                panic!("{case}")
            };
            check(
                &sandbox,
                &recipe,
                &folder.join(log),
                verdict,
                if arguments == "-" { "" } else { arguments },
            );
            cases += 1;
        }
    }
    assert!(cases > 0);
}

fn check(sandbox: &Sandbox, recipe: &str, log: &Path, verdict: &str, arguments: &str) {
    println!("{}", log.display());
    let ran = sandbox.pipe(&format!(
        "extract '{recipe}' '{}' --samples --format csv {arguments}",
        log.display()
    ));
    let ran = ran.exits(if verdict == "ok" { 0 } else { 1 });
    if verdict == "fail" {
        return;
    }
    let mut expected = csv::Reader::from_path(log.with_extension("csv")).unwrap();
    let names = expected.headers().unwrap().clone();
    let rows: Vec<csv::StringRecord> = expected.records().map(Result::unwrap).collect();
    let plain =
        |cell: &str| cell.parse::<f64>().map_or(cell.to_owned(), |number| number.to_string());
    for (index, name) in names.iter().enumerate() {
        let found: Vec<String> = ran.column(name).iter().map(|cell| plain(cell)).collect();
        assert_eq!(found, rows.iter().map(|row| plain(&row[index])).collect::<Vec<_>>(), "{name}");
    }
}
