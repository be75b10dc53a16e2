//! `pipe pin` and `--locked`.

use crate::sandbox::Sandbox;

const RECIPE: &str = r#"# A comment that stays.
params.rev   =   "main"   # and its spacing

[step.src]
clone = "https://example.com/repo"
checkout = "{{ rev }}"

[step.bench]
env.A = "1"
run = "cat {{ step.src.dir }}/speed"
env.B = "2"

[step.t]
from = "bench"
extract = '(?<rate>\d+)'
"#;

fn with_repository(recipe: &str) -> (Sandbox, String) {
    let sandbox = Sandbox::with_recipe(recipe);
    sandbox.stand_in_for("https://example.com/repo", "repo");
    let commit = advance(&sandbox, "100");
    (sandbox, commit)
}

fn advance(sandbox: &Sandbox, speed: &str) -> String {
    sandbox.write("repo/speed", speed);
    sandbox.commit("repo")
}

fn rate(sandbox: &Sandbox, flags: &str) -> Vec<String> {
    sandbox.pipe(&format!("run r.toml --format csv {flags}")).exits(0).column("rate")
}

#[test]
fn a_pin_holds_a_branch_until_it_is_updated_and_the_rest_of_the_file_stays() {
    let (sandbox, first) = with_repository(RECIPE);
    let pinned = |commit: &str| {
        format!("{RECIPE}\n[pins.git]\n\"https://example.com/repo main\" = \"{commit}\"\n")
    };
    sandbox.pipe("pin r.toml").exits(0).says("1 pin written").prints("");
    assert_eq!(sandbox.read("r.toml"), pinned(&first));

    let second = advance(&sandbox, "200");
    assert_eq!(rate(&sandbox, "--locked"), ["100"]);
    sandbox.pipe("pin r.toml").exits(0).says("1 pin kept; --update");
    assert_eq!(sandbox.read("r.toml"), pinned(&first));
    sandbox.pipe("pin r.toml --update").exits(0).says(&format!("(it was {first})"));
    assert_eq!(sandbox.read("r.toml"), pinned(&second));
    assert_eq!(rate(&sandbox, "--locked"), ["200"]);
}

#[test]
fn locked_refuses_all_but_a_pin_or_a_whole_hash_before_anything_runs() {
    let (sandbox, commit) = with_repository(RECIPE);
    sandbox.sh("git -C repo tag -a v1 -m v1");
    for rev in ["main", "v1", "HEAD", &commit[..10]] {
        let ran = sandbox.pipe(&format!("run r.toml --locked --set rev={rev}")).exits(2);
        ran.says(&format!("repo {rev}` is not pinned")).says("r.toml:6");
    }
    assert!(!sandbox.path("results").exists());
    assert_eq!(rate(&sandbox, &format!("--locked --set rev={commit}")), ["100"]);
    sandbox.pipe(&format!("pin r.toml --set rev={commit}")).exits(0).says("nothing to pin");
    assert_eq!(sandbox.read("r.toml"), RECIPE);

    sandbox.pipe("pin r.toml --set rev=v1").exits(0).says(&commit);
    sandbox.pipe("run r.toml --locked").exits(2);
    sandbox.pipe("pin r.toml").exits(0);
    assert_eq!([rate(&sandbox, "--locked"), rate(&sandbox, "--locked --set rev=v1")], [["100"]; 2]);
}

#[test]
fn sweeps_and_includes_are_pinned_in_the_top_file_on_any_machine() {
    let part = RECIPE.replace(
        "checkout = \"{{ rev }}\"",
        "sweep.at = ['main~1', 'main']\ncheckout = '{{ at }}'",
    );
    let (sandbox, _) = with_repository("include = ['part.toml']\nrequires = ['gpu.count > 0']\n");
    sandbox.write("part.toml", &part);
    advance(&sandbox, "200");
    sandbox.pipe("pin r.toml").exits(0).says("2 pins written");
    advance(&sandbox, "300");
    assert_eq!(sandbox.read("part.toml"), part);
    assert_eq!(rate(&sandbox, "--locked --fact gpu.count=1"), ["100", "200"]);
}

#[test]
fn a_step_that_is_left_out_here_is_named() {
    let more = "[step.amd]\nwhen = \"gpu.vendor == 'amd'\"\nclone = 'repo'\n";
    let (sandbox, _) = with_repository(&format!("{RECIPE}{more}"));
    sandbox.pipe("pin r.toml").exits(0).says("amd is left out here");
    sandbox.pipe("pin r.toml --fact gpu.vendor=amd").exits(0).says("1 pin written, 1 kept");
    assert!(sandbox.read("r.toml").contains("\"repo HEAD\" = "));
}

#[test]
fn a_command_that_needs_a_gpu_does_not_stand_in_the_way() {
    let (sandbox, commit) = with_repository(&RECIPE.replace("/speed", "/speed_{{ gpu.sm }}"));
    sandbox.pipe("pin r.toml").exits(0).says(&commit);
    sandbox.write("r.toml", RECIPE.replace("{{ rev }}", "sm_{{ gpu.sm }}"));
    sandbox.pipe("pin r.toml").exits(2).says("--fact");
}

#[test]
fn a_failed_look_up_changes_nothing() {
    let recipe = format!("{RECIPE}[step.more]\nclone = 'repo'\ncheckout = 'absent'\n");
    let (sandbox, _) = with_repository(&recipe);
    sandbox.pipe("pin r.toml --offline").exits(1).says("--offline forbids");
    sandbox.pipe("pin r.toml").exits(1).says("no branch, tag or commit `absent`");
    assert_eq!(sandbox.read("r.toml"), recipe);
}

#[test]
fn the_file_keeps_its_mode_its_link_and_its_windows_form() {
    let text = format!("\u{feff}{}", RECIPE.replace('\n', "\r\n"));
    let (sandbox, commit) = with_repository(&text);
    sandbox.sh("chmod 440 r.toml; ln -s r.toml link.toml");
    sandbox.pipe("pin link.toml").exits(2).says("read-only");
    sandbox.sh("chmod 640 r.toml");
    sandbox.pipe("pin link.toml").exits(0);
    let pins = format!("\r\n[pins.git]\r\n\"https://example.com/repo main\" = \"{commit}\"\r\n");
    assert_eq!(sandbox.read("r.toml"), text + &pins);
    assert_eq!(sandbox.sh("stat -c %a r.toml; readlink link.toml"), "640\nr.toml");
}

const IN_CONTAINER: &str = r#"
params.image = "example.com/bench:latest"
container.c.image = "{{ image }}"
[step.bench]
container = "c"
run = ["/bin/cat", "/speed"]
[step.t]
from = "bench"
extract = '(?<rate>\d+)'
"#;

#[test]
fn locked_refuses_an_image_without_a_digest() {
    let sandbox = Sandbox::with_recipe(IN_CONTAINER);
    sandbox
        .pipe("run r.toml --locked")
        .exits(2)
        .says("the image `example.com/bench:latest` is not");
    let by_digest = format!("--set image=example.com/bench@sha256:{}", "a".repeat(64));
    sandbox.pipe(&format!("pin r.toml {by_digest}")).exits(0).says("nothing to pin");
}

/// Images of `cat` and the file `/speed`, under one tag, that are removed at the end.
struct Images<'a>(&'a Sandbox, String, Vec<String>);

impl Images<'_> {
    fn import(&mut self, speed: &str) {
        self.0.write("image/speed", speed);
        self.0.write("image/name", &self.1);
        let id = self.0.sh(&format!(
            "cp -L --parents /bin/cat $(ldd /bin/cat | grep -o '/[^ ]*') image
             tar -C image -c . | docker import - {}",
            self.1
        ));
        // An image that loses its last tag may be removed.
        self.2.push(format!("{}-{speed}", self.1));
        self.0.sh(&format!("docker tag {id} {}-{speed}", self.1));
    }
}

impl Drop for Images<'_> {
    fn drop(&mut self) {
        let _ = self.0.command("docker").args(["rmi", "--force", &self.1]).args(&self.2).output();
    }
}

#[test]
#[ignore = "needs Docker"]
fn an_image_is_held_by_its_pin_and_by_a_record_when_its_tag_moves() {
    let sandbox = Sandbox::new();
    let tag = format!("pipe-test-pin:{}", sandbox.root().rsplit('-').next().unwrap());
    sandbox.write("r.toml", IN_CONTAINER.replace("example.com/bench:latest", &tag));
    let mut images = Images(&sandbox, tag.clone(), Vec::new());
    images.import("100");
    assert_eq!(rate(&sandbox, "--out unpinned"), ["100"]);
    sandbox.pipe("pin r.toml").exits(0).says("1 pin written");
    assert!(sandbox.read("r.toml").contains(&format!("[pins.image]\n\"{tag}\" = ")));
    images.import("200");
    assert_eq!(rate(&sandbox, "--locked"), ["100"]);
    assert_eq!(sandbox.pipe("reproduce unpinned --format csv").exits(0).column("new"), ["100"]);
    let needs_gpu = "[step.s]\nwhen = 'not gpu.count'\nrun = 'echo {{ gpu.sm }}'";
    sandbox.write("gpu.toml", format!("include = ['r.toml']\n{needs_gpu}"));
    sandbox.pipe("pin gpu.toml --update").exits(0).says("1 pin written");
    sandbox.pipe("pin r.toml --update").exits(0);
    assert_eq!(rate(&sandbox, "--locked"), ["200"]);
}
