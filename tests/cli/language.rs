//! Recipes: params, templates, sweeps, includes, and the messages for their mistakes.

mod derived;
mod libraries;
mod set_up;
mod values;

use crate::sandbox::{Sandbox, repository};

/// A table of whatever the step `r` prints as `NAME=NUMBER`.
const TABLE: &str = "\n[step.t]\nfrom = 'r'\nextract = '^v=(?<v>\\S+)'\n";

#[test]
fn the_quick_start_gives_a_figure_for_each_operation() {
    let sandbox = Sandbox::new();
    let run = format!("run {} --set mib=16 --format csv", repository("recipes/memory.toml"));
    let ran = sandbox.pipe(&run).exits(0);
    assert_eq!(ran.column("operation"), ["Copy", "Mul", "Add", "Triad", "Dot"]);
    assert!(ran.column("gbps").iter().all(|gbps| gbps.parse::<f64>().unwrap() > 0.0));
}

#[test]
fn set_is_read_as_the_defaults_type_and_checked() {
    let sandbox = Sandbox::with_recipe(&format!(
        "[params]\nn = 2\ndouble = '{{{{ n * 2 }}}}'\nmode = {{ default = 'a', choices = ['a', 'b'] }}
         [step.r]\nrun = 'echo v={{{{ double }}}}'{TABLE}"
    ));
    assert_eq!(sandbox.pipe("run r.toml --set n=21 --format csv").exits(0).column("v"), ["42"]);
    sandbox.pipe("run r.toml --set n=many").exits(2).says("--set n").says("many");
    sandbox.pipe("run r.toml --set mode=c").exits(2).says("mode");
    sandbox.pipe("run r.toml --set mod=a").exits(2).says("did you mean `mode`");
    sandbox.pipe("run r.toml --set gpu.count=1").exits(2).says("--fact");
}

#[test]
fn a_value_stays_text_in_a_command() {
    let sandbox = Sandbox::with_recipe(
        r#"[params]
           text = ""
           [step.r]
           run = '''printf '%s\n' {{ text }} "<{{ text }}>" '[{{ text }}]' > $SANDBOX/said; x=abc; test ${#x} = 3'''"#,
    );
    let text = "a b'c\"d $(touch $SANDBOX/bad) `touch $SANDBOX/bad` {{ 7 * 7 }} * \\";
    sandbox
        .pipe(&format!("run r.toml --set {}", shlex::try_quote(&format!("text={text}")).unwrap()))
        .exits(0);
    assert_eq!(sandbox.read("said"), format!("{text}\n<{text}>\n[{text}]\n"));
    assert!(!sandbox.path("bad").exists());
}

#[test]
fn sweeps_multiply_zip_and_include_their_end() {
    let sandbox = Sandbox::with_recipe(&format!(
        "[step.r]
         sweep.dtype = ['a', 'b']
         sweep.'m,n' = [[1, 10], [2, 20]]
         sweep.batch = {{ start = 1, end = 3, factor = 2 }}
         when = \"dtype == 'a' or m == 2 and batch == 3\"
         run = 'echo v={{{{ n * batch }}}}'{TABLE}"
    ));
    sandbox.pipe("run r.toml --format csv --out one").exits(0).prints(
        "dtype,m,n,batch,v,samples,status
a,1,10,1,10,1,ok\na,1,10,2,20,1,ok\na,1,10,3,30,1,ok
a,2,20,1,20,1,ok\na,2,20,2,40,1,ok\na,2,20,3,60,1,ok\nb,2,20,3,60,1,ok\n",
    );
    assert_eq!(sandbox.json("one/run.json")["recipes"][0]["skipped"].as_array().unwrap().len(), 5);
}

#[test]
fn an_include_adds_steps_and_the_includers_params_win() {
    let sandbox =
        Sandbox::with_recipe(&format!("include = ['lib/a.toml']\n[params]\nn = 7{TABLE}"));
    sandbox.write("lib/a.toml", "[params]\nn = 1\n[step.s]\nfiles = 'data'\n[step.r]\nfrom = 's'\nrun = 'echo v=$(cat data){{ n }}'");
    sandbox.write("lib/data", "4");
    assert_eq!(sandbox.pipe("run r.toml --format csv").exits(0).column("v"), ["47"]);
    sandbox.write("lib/a.toml", "include = ['../r.toml']");
    sandbox.pipe("check r.toml").exits(2).says("r.toml");
}

#[test]
fn a_step_table_with_no_verb_adds_to_the_step_of_another_file() {
    let table = "from = 'r'\nextract = 'v=(?<v>\\d+)'";
    let sandbox = Sandbox::with_recipe(&format!(
        "include = ['a.toml']
         [step.r]\nrun = 'echo v=$A$B'\nenv.A = '1'
         [step.first]\n{table}
         [step.second]\n{table}"
    ));
    let added = "[step.second]\nnote = 'added'\n[step.r]\nenv = { A = '8', B = '2' }";
    sandbox.write("a.toml", added);
    let ran = sandbox.pipe("run r.toml --table first --format csv").exits(0);
    assert_eq!(ran.column("v"), ["12"]);
    let plan = sandbox.pipe("plan r.toml").exits(0).stdout;
    assert!(plan.find("# first").unwrap() < plan.find("# second").unwrap(), "{plan}");

    sandbox.write("b.toml", "include = ['r.toml']\n[step.r]\nenv.B = '3'");
    let ran = sandbox.pipe("run b.toml --table first --format csv").exits(0);
    assert_eq!(ran.column("v"), ["13"]);

    sandbox.write("a.toml", "[step.r]\nrun = 'true'");
    sandbox.pipe("check r.toml").exits(2).says("`r` is already defined");
    sandbox.write("a.toml", "[step.third]\nnote = 'added'");
    sandbox.pipe("check r.toml").exits(2).says("third");
}

#[test]
fn an_unmet_requirement_a_missing_tool_and_an_empty_plan_exit_4_before_anything_runs() {
    let first = "[step.first]\nrun = 'touch $SANDBOX/ran'\n";
    for (recipe, message) in [
        (format!("requires = [\"gpu.vendor == 'nvidia'\"]\n{first}"), "but gpu.vendor is none"),
        (format!("{first}[step.b]\nrun = 'true'\ntools = ['no-such-tool']"), "`no-such-tool`"),
        (format!("{first}when = 'gpu.count > 0'"), "nothing is left to run"),
    ] {
        let sandbox = Sandbox::with_recipe(&recipe);
        sandbox.pipe("run r.toml").exits(4).says(message);
        assert!(!sandbox.path("ran").exists() && !sandbox.path("results").exists());
    }
}

#[test]
fn check_points_at_every_mistake_at_once() {
    let sandbox = Sandbox::with_recipe(
        "[params]
size = 1
[step.a]
run = 'echo {{ sise }}'
[step.b]
run = 'true'
timeot = '1s'
[step.c]
run = 'echo {{ gpu.cont }}'
[step.d]
from = 'a'
extract = '(?<x>'
[step.e]
run = 'true'
after = ['bb']
",
    );
    let mut ran = sandbox.pipe("check r.toml").exits(2);
    for text in [
        "r.toml:4:",
        "`size`",
        "r.toml:7:",
        "`timeout`",
        "r.toml:9:",
        "`gpu.count`",
        "r.toml:12:",
        "r.toml:15:",
    ] {
        ran = ran.says(text);
    }
}

#[test]
fn wrong_recipes_are_refused_with_their_cause() {
    for (recipe, cause) in [
        ("[step.a]\nrun = 'true'\nbuild = 'true'", "verb"),
        ("[step.a]\nrepeat = 2", "verb"),
        ("[step.a]\nbuild = 'true'\nrepeat = 2", "`repeat`"),
        (
            "[step.a]\nrun = 'true'\nafter = ['b']\n[step.b]\nrun = 'true'\nafter = ['a']",
            "one another",
        ),
        ("[step.a]\ncmake = {}\n[step.b]\nfrom = 'a'\nmake = []", "cmake"),
        ("[params]\nstatus = 1\n[step.a]\nrun = 'true'", "`status`"),
        ("[params]\nn = 1\n[step.a]\nsweep.n = [1]\nrun = 'true'", "`n`"),
        ("[params]\na = '{{ b }}'\nb = '{{ a }}'\n[step.s]\nrun = 'true'", "itself"),
        ("[step.a]\nrun = 'true'\ntimeout = 'soon'", "soon"),
        ("[step.a]\nrun = 'true'\nwrite.'../x' = ''", "outside"),
        ("[step.a]\nsweep.'m,n' = [[1, 2], [3]]\nrun = 'true'", "2 values"),
        ("[step.a]\nsweep.m = [1, 1]\nrun = 'true'", "twice"),
        ("[step.a]\nclone = '--upload-pack=x'", "like an option"),
        ("[step.a]\nclone = 'x'\ncheckout = '-b'", "like an option"),
        ("[step.a]\nrun = 'true'\nwhen = \"'8' > 1024\"", "cannot take"),
        ("format = 2\n[step.a]\nrun = 'true'", "newer pipe"),
    ] {
        Sandbox::with_recipe(recipe).pipe("run r.toml").exits(2).says("r.toml:").says(cause);
    }
}

#[test]
fn check_warns_of_shell_habits_that_mislead() {
    for (command, habit) in
        [("yes | head -1", "head"), ("yes | grep -q y", "grep -q"), ("true & wait", "wait")]
    {
        let sandbox = Sandbox::with_recipe(&format!("[step.a]\nrun = '{command}'"));
        sandbox.pipe("check r.toml").exits(0).says(habit).says("r.toml:2:");
    }
    Sandbox::with_recipe("[step.a]\nrun = 'yes | head -1'")
        .pipe("run r.toml")
        .exits(1)
        .says("141 is SIGPIPE");
}

#[test]
fn plan_and_check_change_nothing_and_need_no_tools() {
    let sandbox = Sandbox::new();
    let facts =
        "--fact gpu.vendor=nvidia --fact gpu.count=8 --fact gpu.sm=90 --fact cuda.home=/cuda";
    let before = sandbox.sh("find . | sort");
    sandbox.pipe(&format!("plan nccl {facts}")).exits(0).shows("all_reduce_perf").shows("-g 8");
    sandbox.pipe("check all").exits(0);
    assert_eq!(sandbox.sh("find . | sort"), before);

    sandbox.write("r.toml", "[params]\nn = 1\n[step.b]\nbuild = 'echo {{ n }} > out'");
    sandbox.pipe("run r.toml").exits(0);
    let listing = "find . -printf '%p %s %T@\\n' | sort";
    let before = sandbox.sh(listing);
    sandbox.pipe("plan r.toml").exits(0).shows("cached");
    sandbox.pipe("plan r.toml --set n=2").exits(0).shows("the command changed");
    assert_eq!(sandbox.sh(listing), before);
}

#[test]
fn a_loop_counts_only_the_items_that_pass_its_filter() {
    let sandbox = Sandbox::with_recipe(
        "step.r.run = 'echo {% for x in [1, 2, 3, 4] if x in [2, 3] %}{{ loop.index }}/{{ loop.length }}:{{ x }}{% if not loop.last %},{% endif %}{% endfor %}'",
    );
    sandbox.pipe("plan r.toml").exits(0).shows("echo 1/2:2,2/2:3\n");
}

#[test]
fn a_recipes_own_name_hides_the_task() {
    let step = "step.r = { nodes = 'all', mpi = false, run = 'echo {{ task.count if task is mapping else task }}' }";
    Sandbox::with_recipe(step).pipe("plan r.toml").exits(0).shows("echo 1\n");
    let with_param = Sandbox::with_recipe(&format!("params.task = 'own'\n{step}"));
    with_param.pipe("plan r.toml").exits(0).shows("echo own\n");
}

#[test]
fn a_param_can_have_the_name_of_any_function() {
    let sandbox = Sandbox::with_recipe(
        "params = { range = 2, bytes = '1K' }\nstep.r.run = 'echo {{ range(range) }} {{ bytes(bytes) }}'",
    );
    sandbox.pipe("plan r.toml").exits(0).shows("echo 0 1 1024\n");
}
