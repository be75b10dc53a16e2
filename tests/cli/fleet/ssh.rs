//! Runs through real OpenSSH.

use super::FIGURES;
use super::cluster::Cluster;

#[test]
#[ignore = "needs root and sshd"]
fn hosts_with_nothing_installed_get_the_program_and_the_sources_once() {
    let recipe = r#"
        params.word = ""
        step.repo.clone = "repo"
        step.script.files = "script"
        step.copy = { from = "repo", build = "cp figure copy", outputs = ["copy"] }
        step.measure.run = '''
            printf %s {{ word }} >word
            sh {{ step.script.dir }}/print.sh {{ step.copy.dir }}/copy {{ host.name }}'''
        step.figures = { from = "measure", extract = '(?<own>\S+) (?<v>\d+)', keys = ["own"], metric.v = {} }
    "#;
    let cluster = Cluster::ssh(3, recipe);
    cluster.write("repo/figure", "7");
    cluster.commit("repo");
    cluster.write("script/print.sh", "echo $2 $(cat $1)");
    cluster.write("list", "node1 slots=8  # the first\nroot@node[2-3]\nnode1\n");
    // What a login script prints must not upset the link.
    cluster.write("bed/node2/home/.bashrc", "printf 'welcome'");
    let run = |out: &str| {
        cluster.run(&format!(r#"r.toml --hosts @list --out {out} --set "word=a 'b' \$(c)""#))
    };
    let table =
        "host,own,v,samples,status\nnode1,node1,7,1,ok\nnode2,node2,7,1,ok\nnode3,node3,7,1,ok\n";
    run("first").exits(0).prints(table);
    assert_eq!(cluster.read("first/r.figures.csv"), table);
    assert_eq!(cluster.read("first/hosts/node3/work/r.measure.1/word"), "a 'b' $(c)");
    assert_eq!(cluster.json("first/hosts/node2/run.json")["facts"]["host.name"], "node2");
    cluster.pipe("show first --format csv").exits(0).prints(table);
    cluster.pipe("logs first 'measure[host=node2]'").exits(0).prints("node2 7\n");

    let kept = || {
        cluster.sh("find bed/node*/home/.cache/pipe/fleet-0/*/ -type f ! -name '*.hash' -printf '%i %p\\n'")
    };
    let before = kept();
    assert_eq!(
        before.lines().count(),
        6,
        "a program and a bundle on each, and no record: {before}"
    );
    run("second").exits(0).prints(table);
    assert_eq!(kept(), before);
    assert_eq!(cluster.json("second/hosts/node1/run.json")["builds"][0]["cached"], true);

    cluster.write("repo/figure", "8");
    cluster.commit("repo");
    assert_eq!(run("third").exits(0).column("v"), ["8"; 3]);
    cluster.pipe("run --resume third").exits(2);
}

#[test]
#[ignore = "needs root and sshd"]
fn hosts_run_at_once_up_to_the_limit() {
    let recipe = r#"
        params.company = 1
        step.measure.timeout = "100s"
        step.measure.run = '''
            echo + >>$SHARED/log
            until (( $(grep -c + $SHARED/log) >= {{ company }} )); do sleep 0.05; done
            sleep 0.3
            echo - >>$SHARED/log'''
    "#;
    let cluster = Cluster::ssh(3, recipe);
    cluster.run("r.toml --hosts 'node[1-3]' --set company=3").exits(0);
    cluster.write("bed/shared/log", "");
    cluster.run("r.toml --hosts 'node[1-3]' --parallel 1").exits(0);
    assert_eq!(cluster.shared("log"), "+\n-\n".repeat(3));
}

#[test]
#[ignore = "needs root and sshd"]
fn a_prelude_has_a_login_shells_functions_and_its_failure_fails_the_host() {
    let cluster = Cluster::ssh(2, FIGURES);
    cluster.write(
        "bed/node1/home/.bash_profile",
        "site() { echo loading; cat; false; export FIGURE=$2; }",
    );
    let ran = cluster.run("r.toml --hosts node1,node2 --prelude 'site load 42; true'").exits(1);
    assert_eq!(ran.column("v"), ["42", ""]);
    ran.shows("the prelude failed").shows("site: command not found");
}

#[test]
#[ignore = "needs root and sshd"]
fn a_host_whose_key_is_unknown_is_not_trusted() {
    let cluster = Cluster::ssh(2, FIGURES);
    cluster.sh("sed -i 's/^node\\*/node1/' bed/known_hosts; sed -i /StrictHostKeyChecking/d bed/ssh_config");
    let known = cluster.read("bed/known_hosts");
    let ran = cluster.run("r.toml --hosts node1,node2").exits(1);
    assert_eq!(ran.column("status"), ["ok", "unreachable: Host key verification failed."]);
    assert_eq!(cluster.read("bed/known_hosts"), known);
}

#[test]
#[ignore = "needs root and sshd"]
fn a_program_that_a_host_cannot_execute_is_explained() {
    let cluster = Cluster::ssh(1, FIGURES);
    cluster.write("foreign", b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0\x02\0\xb7\0");
    let ran = cluster.run("r.toml --hosts node1 --program foreign").exits(1);
    ran.says("cannot execute pipe there").says("--program FILE sends another build of pipe");
    cluster.script("older", "echo '@pipe node 0.0.1'; cat >/dev/null");
    cluster.run("r.toml --hosts node1 --program older").exits(1).says("--program is pipe 0.0.1");
    cluster.run(&format!("r.toml --hosts node1 --program {}", crate::sandbox::PIPE)).exits(0);
}

#[test]
#[ignore = "needs root and sshd"]
fn a_host_that_does_not_fit_or_whose_step_fails_gets_a_failed_row() {
    let recipe = format!("requires = [\"host.name != 'node2'\"]\n{FIGURES}");
    let cluster = Cluster::ssh(
        3,
        &recipe.replace("echo", "[[ $(hostname) != node3 ]] || { echo broken; exit 9; }; echo"),
    );
    let ran = cluster.run("r.toml --hosts 'node[1-3]' --junit junit.xml").exits(1);
    let status = ran.column("status");
    assert_eq!([&status[0], &status[2]], ["ok", "exit 9"]);
    assert!(status[1].contains("it needs host.name != 'node2'"), "{status:?}");
    ran.says("measure[host=node3]: failed: exit 9")
        .says("│ broken")
        .says("2 of 3 hosts need attention");
    assert!(cluster.read("junit.xml").contains("exit 9"));
    cluster.pipe("logs --failed").prints("broken\n");
    cluster.run("r.toml --hosts node2").exits(4);
}

#[test]
#[ignore = "needs root and sshd"]
fn a_home_that_executes_nothing_and_a_profile_that_never_returns_are_explained() {
    let cluster = Cluster::ssh(2, FIGURES);
    let on_node1 = "ssh -F bed/ssh_config node1";
    cluster.ask(&format!("{on_node1} mount -o remount,bind,noexec /root"));
    cluster.write("bed/node2/home/.bash_profile", "exec sh");
    let ran = cluster.run("r.toml --hosts node1,node2 --host-timeout 8s").exits(1);
    ran.says("export PIPE_CACHE=DIR").says("not `exec` a shell");
}

#[test]
#[ignore = "needs root and sshd"]
fn an_ssh_from_before_remote_command_works() {
    let cluster = Cluster::ssh(1, FIGURES);
    let refusal =
        "echo 'command-line: line 0: Bad configuration option: remotecommand' >&2; exit 255";
    cluster.script(
        "bin/ssh",
        &format!("[[ $* != *RemoteCommand* ]] || {{ {refusal}; }}; exec /usr/bin/ssh \"$@\""),
    );
    cluster.run("r.toml --hosts node1").exits(0);
}

#[test]
#[ignore = "needs root and sshd"]
fn hosts_that_a_busy_jump_host_turns_away_are_tried_again() {
    let cluster = Cluster::ssh(4, FIGURES);
    let config = cluster.read("bed/ssh_config");
    cluster.write("bed/ssh_config", config + "Host * !node4\nProxyJump node4\n");
    cluster.sh("echo MaxStartups 1 >>bed/sshd_config");
    cluster.enter("ssh -F bed/ssh_config node4 'kill -HUP $(cat /run/sshd.pid)'").wait().exits(0);
    assert_eq!(cluster.run("r.toml --hosts 'node[1-3]'").exits(0).column("v"), ["100"; 3]);
}
