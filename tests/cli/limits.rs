//! Each size in `docs/limits.md` holds.

use std::time::{Duration, Instant};

use crate::fleet::local_hosts;

/// The start of a row, a script that passes that limit, the exit status, and what `pipe` says.
/// In a script, `r LINE...` writes `r.toml`, and `chain N LINE` the files `0.toml` to `N.toml`, in
/// each of which `NEXT` stands for the next.
const CASES: [(&str, &str, i32, &str); 30] = [
    ("A recipe file", "yes '#' | head -c 17M >r.toml; p check r.toml", 2, "16 MiB"),
    (
        "Files that a recipe includes",
        r#"echo "$RUN" | tee {1..257}.toml >/dev/null; r "include = [$(printf '"%s",' {1..257}.toml)]"; p check r.toml"#,
        2,
        "256",
    ),
    ("Files that each include", "chain 18 'include = [\"NEXT\"]'; p check 0.toml", 2, "16"),
    (
        "Recipes in a suite",
        r#"chain 14 "$(printf 'use.x%s.recipe = "NEXT"\n' {1..6})"; p check 0.toml"#,
        2,
        "over 256 recipes",
    ),
    (
        "Recipes in a suite",
        r#"chain 14 "$(printf 'use.x%s.recipe = "NEXT"\n' {1..6})"; rm 14.toml; p check 0.toml"#,
        2,
        "there is no file 14.toml",
    ),
    ("Suites that each use", "chain 18 'use.x.recipe = \"NEXT\"'; p check 0.toml", 2, "than 16"),
    (
        "Points of all steps",
        r#"r "$RUN" 'step.r.sweep = { a = "{{ range(999) }}", b = "{{ range(999) }}" }'
           p plan r.toml"#,
        2,
        "over 200000 points",
    ),
    (
        "Points of all steps",
        r#"r "$RUN" 'step.r.sweep.a = { start = 1, end = 70000 }'
           printf 'use.x%s.recipe = "r.toml"\n' {1..10} >suite.toml; p plan suite.toml"#,
        2,
        "with x3, the recipes have over 200000 points",
    ),
    (
        "Points of all steps",
        r#"r "$RUN" 'step.r.sweep.a = { start = 1, end = 70000 }'
           printf 'use.x%s.recipe = "r.toml"\n' {1..10} >suite.toml; p check suite.toml"#,
        2,
        "with x3, the recipes have over 200000 points",
    ),
    (
        "Values of a range",
        r#"r "$RUN" 'step.r.sweep.a = { start = 1, end = 1000000000000 }'; p plan r.toml"#,
        2,
        "over 200000 values",
    ),
    (
        "Values of a range",
        r#"r 'step.r.run = "echo {{ product(range(999), range(999)) }}"'; p plan r.toml"#,
        2,
        "over 200000 items",
    ),
    (
        "Dependencies between",
        r#"r 'step.a = { run = "true", sweep.a = { start = 1, end = 9000 } }' \
             'step.b = { run = "true", sweep.b = { start = 1, end = 9000 }, after = ["t"] }' \
             'step.t = { from = "a", extract = { usage = true } }'
           p plan r.toml"#,
        2,
        "over 5000000 dependencies",
    ),
    ("Executions of one point", r#"r "$RUN" 'step.r.repeat = 100001'; p run r.toml"#, 2, "100000"),
    ("Executions of one point", r#"r "$RUN"; p run r.toml --repeat 100001"#, 2, "100000"),
    (
        "Instructions that one template",
        r#"each='{% for a in range(9999) %}'
           r "step.r.run = 'true $each$each{% endfor %}{% endfor %}'"; p plan r.toml"#,
        2,
        "takes too long",
    ),
    (
        "The output of one template",
        r#"r "params.p = '$(printf %01000000d 0)'" \
             "step.r.run = 'true {% for a in range(5) %}{{ p }}{% endfor %}'"; p plan r.toml"#,
        2,
        "too large",
    ),
    (
        "Names and operators",
        r#"r "step.r.run = 'echo {{ [$(printf '1+1,%.0s' {1..500})] }}'"; p check r.toml"#,
        2,
        "too long",
    ),
    (
        "Operators in a chain",
        r#"r "step.r.run = 'echo {{ $(printf '1+%.0s' {1..149})1 }}'"; p check r.toml"#,
        2,
        "recursion limits",
    ),
    (
        "Brackets within",
        r#"r "step.r.run = 'echo {{ $(printf '(%.0s' {1..75})1$(printf ')%.0s' {1..75}) }}'"
           p check r.toml"#,
        2,
        "recursion limits",
    ),
    (
        "Params that each use",
        r#"r "$RUN" 'params.p0 = 1'
           for n in {1..102}; do echo "params.p$n = '{{ p$((n - 1)) }}'"; done >>r.toml; p check r.toml"#,
        2,
        "100",
    ),
    ("Hosts in a list", r#"r "$RUN"; p run r.toml --hosts 'n[1-20001]'"#, 2, "over 20000 hosts"),
    (
        "Characters in a host's name",
        r#"r "$RUN"; p run r.toml --hosts "$(printf %0100000d 0)[1-20000]""#,
        2,
        "over 300 characters",
    ),
    (
        "Characters in a host's name",
        r#"r "$RUN"; p run r.toml --hosts "n[1-20000]$(printf %0100000d 0)""#,
        2,
        "over 300 characters",
    ),
    ("A file of hosts", r#"r "$RUN"; p run r.toml --hosts @/dev/zero"#, 2, "larger than 16 MiB"),
    (
        "What a host's login",
        r#"r "$RUN"; echo 'yes $(printf %09999d 0)' >a.env; p run r.toml --hosts a"#,
        1,
        "printed over 16 MiB",
    ),
    (
        "What a host's login",
        r#"r "$RUN"; p run r.toml --hosts a --prelude 'seq 3000000; sleep 600'"#,
        1,
        "printed over 16 MiB",
    ),
    (
        "What one host's tasks",
        r#"r "step.r = { nodes = 'all', mpi = false, run = 'seq 400000' }"; p run r.toml --hosts a,b"#,
        1,
        "printed over 2 MiB",
    ),
    (
        "A log that is read as JSON",
        r#"r "step.r.run = 'printf %070000000d 0'" "$JSON"; p run r.toml"#,
        1,
        "64 MiB",
    ),
    (
        "Levels of nesting",
        r#"echo "{\"v\": 1, \"a\": $(printf '[%.0s' {1..128})$(printf ']%.0s' {1..128})}" >log
           r "step.r.run = 'cat $PWD/log'" "$JSON"; p run r.toml"#,
        1,
        "nested too deeply",
    ),
    (
        "A line of any other log",
        r#"r "step.r.run = 'printf %02000000d 0; echo; echo v=1'" \
             "step.t = { from = 'r', extract = 'v=(?<v>.)' }"; p run r.toml"#,
        5,
        "longer than 1 MiB",
    ),
];

const HELPERS: &str = r#"
set +e +o pipefail
RUN='step.r.run = "true"' JSON='step.t = { from = "r", extract.json = "", metric.v = {} }'
r() { printf '%s\n' "$@" >r.toml; }
chain() {
    for n in $(seq 0 "$1"); do echo "${2//NEXT/$((n + 1)).toml}" >"$n.toml"; done
    echo "$RUN" >"$1.toml"
}
p() { (ulimit -d 1000000; "$PIPE" "$@" 2>&1); echo "exit=$?"; }
"#;

#[test]
fn input_past_each_limit_is_refused_in_bounded_time_and_memory() {
    let mut wrong = Vec::new();
    for (row, script, exit, words) in CASES {
        let (sandbox, started) = (local_hosts(""), Instant::now());
        let said = sandbox.sh(&format!("{HELPERS}{script}"));
        // Short of the silence after which a host is given up, and long for a loaded machine.
        let is_quick = started.elapsed() < Duration::from_secs(55);
        if !(is_quick && said.ends_with(&format!("exit={exit}")) && said.contains(words)) {
            wrong.push(format!("{row}, after {:?}:\n{said:.1500}", started.elapsed()));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n\n"));
}

#[test]
fn each_limit_of_the_manual_has_a_case() {
    let page = crate::manual::section("docs/limits.md", "Sizes");
    let rows = Vec::from_iter(page.lines().filter_map(|line| line.strip_prefix("| ")).skip(1));
    for row in &rows {
        assert!(CASES.iter().any(|(start, ..)| row.starts_with(start)), "no case for {row}");
    }
    for (start, ..) in CASES {
        assert!(rows.iter().any(|row| row.starts_with(start)), "no row for {start}");
    }
}
