//! Works out what a bisection is about, and opens its record: a new one, or that of one that was stopped.

use std::sync::Arc;

use super::BisectRequest;
use crate::app::{describe, library, planning};
use crate::error::{Context, Error, Result};
use crate::exec::{Engine, Fetch, Notice, Observer};
use crate::machine::facts::Facts;
use crate::machine::quiet::Quiet;
use crate::model::bisect::{Bisect, Question, short};
use crate::model::{Options, Source, StepId};
use crate::plan::action::Checkout;
use crate::plan::{Action, NodeId, Plan, Selection};
use crate::process::Log;
use crate::record::{self, Record, Recorder};
use crate::store::Store;
use crate::store::git::{History, Mirror};
use crate::{files, secrets, text};

pub struct Start {
    pub good: String,
    pub bad: String,
    pub history: History,
    /// The extract steps that it runs.
    pub tables: Vec<String>,
    /// The points of the `clone` step, which lack only a commit.
    pub sources: Vec<Source>,
    pub recorder: Recorder,
    /// Its lease keeps the mirror from being collected.
    _store: Store,
}

pub fn start(request: &BisectRequest, observer: &dyn Observer) -> Result<Start> {
    let facts = Arc::new(Facts::new(&request.options.fact)?);
    let tables = chosen_tables(request, &plan(request, &facts, Vec::new())?)?;
    let plan = plan(request, &facts, tables.clone())?;
    let (sources, checkout) = clone_step(request, &plan)?;

    let quiet = Quiet::new(&format!("bisect {}", plan.recipe().name), request.options.no_wait);
    let options = request.options.clone();
    let mut engine = Engine::new(Store::open()?, quiet, facts.clone(), options, observer);
    let loaded = std::slice::from_ref(&request.loaded);
    engine.resolver.bundles = library::bundles(loaded);
    engine.preflight(&plan, None)?;
    for warning in &plan.recipe().warnings {
        observer.notice(Notice::Warning(warning.clone()));
    }
    let source = sources[0].id.step.clone();
    let (good, bad, history) = ends(request, &engine, &source, &checkout)?;

    let mut run = describe::fleet(loaded, &request.options.set, Options::default());
    let recipe = &mut run.recipes[0];
    let question = Question {
        recipe: recipe.name.clone(),
        recipe_hash: recipe.hash.clone(),
        set: recipe.set.clone(),
        fact: request.options.fact.clone(),
        wrap: secrets::mask_words(&request.options.wrap),
        source,
        good: good.clone(),
        bad: bad.clone(),
        table: request.table.clone(),
        metrics: request.metrics.clone(),
        within: request.within,
    };
    // Under the recipe's own name, it would be taken for one of that recipe's runs.
    recipe.name = format!("bisect-{}", recipe.name);
    run.name = recipe.name.clone();
    run.facts = facts.all();
    let recorder = match stopped(request, &run.name, &question)? {
        Some(record) => {
            let rounds = record.run.bisect.as_ref().map_or(0, |bisect| bisect.rounds.len());
            let (folder, rounds) = (files::shown(&record.folder), text::count(rounds, "round"));
            observer.notice(Notice::Message(format!("going on with {folder}, after {rounds}")));
            Recorder::resume(record)?
        }
        None => {
            run.bisect = Some(Bisect { question, ..Bisect::default() });
            Recorder::create(request.out.as_deref(), run)?
        }
    };
    Ok(Start { good, bad, history, tables, sources, recorder, _store: engine.resolver.store })
}

fn plan(request: &BisectRequest, facts: &Arc<Facts>, only: Vec<String>) -> Result<Plan> {
    let selection = Selection { only, ..Selection::default() };
    let loaded = vec![request.loaded.clone()];
    let mut planned = planning::plan(loaded, facts, &request.options.set, &selection, &|_| Ok(()))?;
    Ok(planned.plans.remove(0).1)
}

/// The extract steps that `--table` and `--metric` leave.
fn chosen_tables(request: &BisectRequest, plan: &Plan) -> Result<Vec<String>> {
    let mut headings = Vec::from_iter(plan.specs().into_iter().map(|spec| &spec.heading));
    planning::check_table(request.table.as_deref(), headings.iter().copied())?;
    headings.retain(|heading| request.table.as_ref().is_none_or(|name| heading.is_called(name)));
    planning::check_metrics(&request.metrics, headings.iter().flat_map(|it| &it.metrics))?;
    headings.retain(|heading| heading.metrics.iter().any(|metric| request.wants(&metric.name)));
    if headings.is_empty() {
        return Err(Error::usage(format!("{} has no table to go by", plan.recipe().name))
            .help("`extract = { usage = true }` makes one of a step's times"));
    }
    Ok(headings.into_iter().map(|heading| heading.step.clone()).collect())
}

/// The points of the `clone` step whose commit is searched, and the checkout of the first.
fn clone_step(request: &BisectRequest, plan: &Plan) -> Result<(Vec<Source>, Checkout)> {
    let mut clones = Vec::new();
    for node in plan.graph.node_indices() {
        if let Action::Clone(checkout) = &plan.graph[node].action {
            clones.push((plan.step(node).0, node, &**checkout));
        }
    }
    let mut steps = Vec::from_iter(clones.iter().map(|(step, ..)| *step));
    steps.dedup();
    let step = match (request.source.as_deref(), steps.as_slice()) {
        (_, []) => {
            let message = format!("no table of {} depends on a `clone` step", plan.recipe().name);
            return Err(Error::usage(message).help("bisect sets the `checkout` of such a step"));
        }
        (None, [only]) => *only,
        (None, _) => {
            let message = format!("the recipe has several `clone` steps: {}", steps.join(", "));
            return Err(Error::usage(message).help("choose one with --source STEP"));
        }
        (Some(name), _) if steps.contains(&name) => name,
        (Some(name), _) => return Err(Error::unknown("`clone` step", name, steps)),
    };
    clones.retain(|(name, ..)| *name == step);
    let first = clones[0].2;
    if clones.iter().any(|(.., checkout)| checkout.url != first.url) {
        return Err(Error::usage(format!("the points of `{step}` clone different repositories")));
    }
    let source = |(_, node, checkout): &(&str, NodeId, &Checkout)| Source {
        id: StepId {
            recipe: plan.recipe().name.clone(),
            step: step.to_owned(),
            point: plan.graph[*node].point,
            variables: plan.variables(*node),
        },
        location: checkout.url.clone(),
        revision: Some(checkout.revision.clone()),
        ..Source::default()
    };
    Ok((clones.iter().map(source).collect(), first.clone()))
}

/// The commits of the good and the bad end, and the history between them.
fn ends(
    request: &BisectRequest,
    engine: &Engine,
    step: &str,
    checkout: &Checkout,
) -> Result<(String, String, History)> {
    let logs = tempfile::tempdir().context(|| "cannot make a temporary folder".to_owned())?;
    let mut fetch = Fetch::new(engine, step.to_owned(), Log::new(logs.path().join("log")));
    let mut commit_of = |revision: &String| {
        let end = Checkout { revision: revision.clone(), pinned: None, ..checkout.clone() };
        fetch.mirrored_commit(&end)
    };
    let (good, bad) = (commit_of(&request.good)?, commit_of(&request.bad)?);
    let history = Mirror::open(&engine.resolver.store, &checkout.url)?.history(&[&good, &bad]);
    let (good_name, bad_name) = (&request.good, &request.bad);
    let Some(base) = history.merge_base(&good, &bad)? else {
        return Err(Error::usage(format!("`{good_name}` and `{bad_name}` share no history"))
            .help("if the repository is shallow, `git fetch --unshallow` completes it"));
    };
    if good == bad {
        return Err(Error::usage(format!("`{good_name}` and `{bad_name}` are the same commit")));
    } else if base == bad {
        return Err(Error::usage(format!("`{bad_name}` is older than `{good_name}`"))
            .help("the range is GOOD..BAD, with the older commit first"));
    } else if base != good {
        engine.observer.notice(Notice::Message(format!(
            "`{bad_name}` does not descend from `{good_name}`, so the good end is {}, where they part",
            short(&base)
        )));
    }
    Ok((base, bad, history))
}

/// The record to go on with: that in `--out`, or else the latest one with no conclusion.
fn stopped(request: &BisectRequest, name: &str, question: &Question) -> Result<Option<Record>> {
    let asks_the_same =
        |record: &Record| record.run.bisect.as_ref().is_some_and(|it| it.question == *question);
    let is_over =
        |record: &Record| record.run.bisect.as_ref().is_some_and(|it| it.conclusion.is_some());
    let Some(out) = &request.out else {
        let (folders, ending) = (record::all_folders(), record::file_part(name));
        let named =
            folders.iter().rev().filter(|folder| folder.to_string_lossy().contains(&ending));
        let latest = named.filter_map(|folder| Record::open(folder).ok()).find(asks_the_same);
        return Ok(latest.filter(|record| !is_over(record)));
    };
    let Ok(record) = Record::open(out) else { return Ok(None) };
    let what = if !asks_the_same(&record) {
        "holds a run with another range, recipe or options"
    } else if is_over(&record) {
        "holds a search that has ended"
    } else {
        return Ok(Some(record));
    };
    let folder = files::shown(out);
    Err(Error::usage(format!("{folder} {what}"))
        .help(format!("choose another folder for --out; `pipe show {folder}` shows that one")))
}

impl BisectRequest {
    pub(super) fn wants(&self, metric: &str) -> bool {
        self.metrics.is_empty() || self.metrics.iter().any(|name| name == metric)
    }
}
