//! Each recipe under `examples/` does what it says, and those in the docs are valid.

mod derived;
mod schema;

use std::path::PathBuf;

use crate::containers::Bed;
use crate::sandbox::{Ran, Sandbox, repository};

/// The files of a folder of the repository that have this ending.
fn files_in(folder: &str, ending: &str) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(repository(folder)).unwrap().map(|entry| entry.unwrap().path());
    let found: Vec<_> = entries.filter(|path| path.extension() == Some(ending.as_ref())).collect();
    assert!(!found.is_empty(), "no {ending} in {folder}");
    found
}

fn run(sandbox: &Sandbox, name: &str, flags: &str) -> Ran {
    let recipe = repository(&format!("examples/{name}.toml"));
    sandbox.pipe(&format!("run '{recipe}' --format csv {flags}"))
}

#[track_caller]
fn assert_measured(ran: &Ran, metric: &str, rows: usize) {
    let figures = ran.column(metric);
    assert_eq!(figures.len(), rows);
    assert!(figures.iter().all(|figure| figure.parse::<f64>().unwrap() > 0.0), "{figures:?}");
}

#[test]
fn two_steps() {
    assert_measured(&run(&Sandbox::new(), "two-steps", "").exits(0), "seconds", 1);
}

#[test]
fn sweep() {
    let ran = run(&Sandbox::new(), "sweep", "").exits(0);
    assert_eq!(ran.column("block_bytes"), ["1024", "32768", "1048576"].repeat(2));
    assert_eq!(ran.column("samples"), ["3"; 6]);
    assert_measured(&ran, "speed", 6);
}

#[test]
fn input_file() {
    let sandbox = Sandbox::new();
    let ran = run(&sandbox, "input-file", "--out run").exits(0);
    assert_eq!(ran.column("count"), ["100", "1000"]);
    let last = sandbox.sh("tail -qn1 run/work/*count=1000*/{numbers,factors}.txt | cut -d: -f1");
    assert_eq!(last, "1000000000000999\n1000000000000999");
}

#[test]
fn gate() {
    let sandbox = Sandbox::new();
    run(&sandbox, "gate", "--set least=0.00001").exits(0);
    run(&sandbox, "gate", "--set least=1e9 --junit junit.xml").exits(3).says("speed >= least");
    assert!(sandbox.read("junit.xml").contains("<failure"));
}

#[test]
#[ignore = "needs python3 and curl"]
fn service() {
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let sandbox = Sandbox::new();
    let ran = run(&sandbox, "service", &format!("--set port={port} --out run")).exits(0);
    assert_measured(&ran, "latency", 1);
    assert_eq!(sandbox.sh("cat run/work/*client*/page"), "hello".repeat(6));
    sandbox.assert_nothing_left();
}

#[test]
#[ignore = "needs root, Docker, Podman and Apptainer"]
fn container() {
    let bed = Bed::new("docker");
    let flags = format!("--runtime docker --set image={}", bed.image("bare"));
    assert_measured(&run(&bed.sandbox, "container", &flags).exits(0), "time", 1);
}

/// The stand-in for LZ4 prints a speed that its source and its compiler decide.
#[test]
fn commits_and_compilers() {
    let sandbox = Sandbox::new();
    let cc = which::which("cc").unwrap();
    // `cc` may itself look for a program named gcc, so it gets the usual PATH.
    let path = std::env::var("PATH").unwrap();
    for (compiler, factor) in [("gcc", 1), ("clang", 2)] {
        let call = format!("PATH='{path}' exec '{}' -DFACTOR={factor} \"$@\"", cc.display());
        sandbox.script(&format!("bin/{compiler}"), &call);
    }
    sandbox.write("lz4/Makefile", "lz4:\n\t$(CC) programs/main.c -o programs/lz4\n");
    for (tag, speed) in [("v1.9.3", 500), ("v1.9.4", 400)] {
        let print =
            format!(r#"printf("-1  42 (2.725) %d MB/s 3600.0 MB/s  text\n", {speed} * FACTOR)"#);
        sandbox
            .write("lz4/programs/main.c", format!("#include <stdio.h>\nint main() {{ {print}; }}"));
        sandbox.commit("lz4");
        sandbox.sh(&format!("git -C lz4 tag {tag}"));
    }
    sandbox.stand_in_for("https://github.com/lz4/lz4", "lz4");

    run(&sandbox, "commits-and-compilers", "--out lz4-run").exits(0).prints(
        "rev,cc,compress,decompress,samples,status
v1.9.3,gcc,500,3600,5,ok
v1.9.3,clang,1000,3600,5,ok
v1.9.4,gcc,400,3600,5,ok
v1.9.4,clang,800,3600,5,ok
",
    );
    sandbox.pipe("compare lz4-run --by rev").exits(3).shows("worse");
    sandbox.pipe("compare lz4-run --by cc").exits(0).shows("better");
}

#[test]
fn every_shipped_recipe_and_example_passes_check_without_a_warning() {
    for folder in ["recipes", "examples", "examples/debian"] {
        Sandbox::new().pipe(&format!("check '{}'", repository(folder))).exits(0).never_says("⚠");
    }
}

#[test]
fn each_of_the_first_five_recipes_has_its_whole_pipeline_in_its_own_file() {
    let read = |file: &str| -> toml::Table {
        std::fs::read_to_string(repository(&format!("recipes/{file}"))).unwrap().parse().unwrap()
    };
    for (name, verbs) in [
        ("nccl", "clone make clone make run extract"),
        ("hbm", "clone cmake run extract"),
        ("gemm-cublaslt", "clone cmake run extract"),
        ("gemm-hipblaslt", "clone build run extract"),
        ("flash-attention", "clone run extract"),
    ] {
        let recipe = read(&format!("{name}.toml"));
        assert!(!recipe.contains_key("extends"), "{name}");
        let steps = recipe["step"].as_table().unwrap().values();
        let found = steps.map(|step| verbs.split(' ').find(|verb| step.get(verb).is_some()));
        assert_eq!(Vec::from_iter(found.map(|verb| verb.unwrap_or("?"))).join(" "), verbs);
        for file in recipe.get("include").into_iter().flat_map(|it| it.as_array().unwrap()) {
            let file = file.as_str().unwrap();
            let is_toolkit = ["common/toolkit.toml", "common/cuda.toml"].contains(&file);
            assert!(is_toolkit || file == format!("figures/{name}.toml"), "{name}: {file}");
            let included = read(file);
            let steps = included.get("step").into_iter().flat_map(|it| it.as_table().unwrap());
            let mut keys = steps.flat_map(|(_, step)| step.as_table().unwrap().keys());
            assert!(keys.all(|key| key == "reference"), "{file}");
        }
    }
}

#[test]
fn no_shipped_recipe_has_a_double_negative() {
    for folder in ["recipes", "recipes/common", "recipes/figures", "examples", "examples/debian"] {
        for path in files_in(folder, "toml") {
            let text = std::fs::read_to_string(&path).unwrap();
            assert!(!text.contains("is not true") && !text.contains("is not false"), "{path:?}");
        }
    }
}

#[test]
fn the_debian_recipes_have_at_most_25_lines() {
    for path in files_in("examples/debian", "toml") {
        assert!(std::fs::read_to_string(&path).unwrap().lines().count() <= 25, "{path:?}");
    }
}

#[test]
fn the_examples_readme_lists_each() {
    let readme = std::fs::read_to_string(repository("examples/README.md")).unwrap();
    for path in [files_in("examples", "toml"), files_in("examples/debian", "toml")].concat() {
        let link = format!("{})", path.file_name().unwrap().display());
        assert!(readme.contains(&link), "{path:?}");
    }
}
