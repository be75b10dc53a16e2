//! Finds the mistakes that span several keys.

use std::cell::Cell;

use petgraph::Direction;
use petgraph::graph::DiGraph;

use super::checker::Checker;
use super::keys::JobKeys;
use super::setting::{Condition, Dynamic, Name, OrTable};
use super::{Builder, Recipe, Step, Verb, zipped};
use crate::error::Error;
use crate::template::{Ref, Use};

pub fn check(recipe: &mut Recipe, damaged: &[String]) -> Vec<Error> {
    let cycle = super::order::link(recipe).err();
    let headings = &recipe.headings();
    let mut checker = Checker { recipe, damaged, headings, mistakes: Vec::from_iter(cycle) };
    checker.params();
    for name in recipe.containers.keys() {
        checker.identifier(name, &name.place);
    }
    let variables = recipe.containers.values().flat_map(|container| container.env.keys());
    checker.variable_names(recipe.env.keys().chain(variables));
    let conditions = recipe.requires.iter().chain(&recipe.build_requires);
    checker.before_steps(conditions.flat_map(|test| test.uses()), &[], "`requires`");
    checker.before_steps(recipe.members.values().flat_map(|member| &member.uses), &[], "`use`");
    for (name, step) in &recipe.steps {
        checker.step(name, step);
    }
    checker.mistakes.extend(super::lint::mistakes(recipe));
    checker.mistakes
}

impl Checker<'_> {
    fn variable_names<'n>(&mut self, names: impl Iterator<Item = &'n Name>) {
        for name in names.filter(|name| name.is_empty() || name.contains(['=', '\0'])) {
            self.refuse("this cannot be the name of a variable", &name.place);
        }
    }

    fn params(&mut self) {
        let params = &self.recipe.params;
        let mut graph = DiGraph::<(), ()>::new();
        for (index, (name, param)) in params.iter().enumerate() {
            let used = param.default.uses().into_iter().filter_map(|used| used.target.name());
            let others = used.filter_map(|name| params.get_index_of(name));
            graph.extend_with_edges(others.map(|other| (other as u32, index as u32)));
            self.value_name(name, &name.place);
            let choices = param.choices.iter().flatten();
            let uses = choices.chain([&param.default]).flat_map(Dynamic::uses);
            self.before_steps(uses, &[], &format!("a {}", param.kind()));
            let fixed = |choices: &Vec<Dynamic>| choices.iter().map(Dynamic::fixed).collect();
            let choices: Option<Vec<_>> = param.choices.as_ref().and_then(fixed);
            if let (Some(default), Some(choices)) = (param.default.fixed(), choices)
                && let Err(error) = crate::template::check_choice(name, &default, &choices)
            {
                self.report(error, param.default.place());
            }
        }
        let mut depths = vec![0; params.len()];
        let mistake = match petgraph::algo::toposort(&graph, None) {
            Err(cycle) => Some((cycle.node_id(), "depends on itself")),
            Ok(order) => order.into_iter().find_map(|node| {
                let used = graph.neighbors_directed(node, Direction::Incoming);
                depths[node.index()] = used.map(|used| depths[used.index()] + 1).max().unwrap_or(0);
                let is_deep = depths[node.index()] > crate::limits::PARAM_DEPTH;
                is_deep.then_some((node, "depends on too long a chain of params"))
            }),
        };
        if let Some((node, fault)) = mistake
            && let Some((name, param)) = params.get_index(node.index())
        {
            self.refuse(format!("{} `{name}` {fault}", param.kind()), &name.place);
        }
    }

    fn step(&mut self, name: &Name, step: &Step) {
        self.identifier(name, &name.place);
        self.needed_keys(name, step);
        self.order(step);
        let variables = Vec::from_iter(step.variable_names());
        if let Some(table) = step.table() {
            return super::check_table::check(self, name, step, table, &variables);
        }
        if let Some(table) = step.derived() {
            return super::check_derived::check(self, name, step, table);
        }
        if let Some(job) = step.job() {
            self.variable_names(job.env.keys());
            job.prepend_path.keys().for_each(|name| self.identifier(name, &name.place));
            self.paths(step, job);
        }
        self.figures_used(step);
        if let Some(prepare) = step.run().and_then(|run| run.prepare.as_ref())
            && step.runs_across_nodes()
        {
            let error = Error::usage("a step with `nodes` cannot have `prepare`");
            let help = "make it a run step that this one is `after`, which each host runs";
            self.report(error.help(help), prepare.0.place());
        }
        let is_client = |other: &Step| other.after.iter().any(|earlier| **earlier == **name);
        if step.verb.is_service()
            && self.damaged.is_empty()
            && !self.recipe.steps.values().any(is_client)
        {
            let error = Error::usage(format!("the service `{name}` would never start"));
            let help = format!("give the steps that use it after = [\"{name}\"]");
            self.report(error.help(help), &name.place);
        }
        if let Some(setting) = step.container()
            && let Some(Some(container)) = setting.fixed()
            && !self.recipe.containers.contains_key(container.as_str())
            && !self.is_damaged("container", &container)
        {
            let known = self.recipe.containers.keys();
            self.report(Error::unknown("container", &container, known), setting.place());
        }
        if let Some(setting) = step.run().and_then(|run| run.together.as_ref())
            && let Some(Some(variable)) = setting.fixed()
            && !variables.contains(&variable.as_str())
        {
            self.report(Error::unknown("sweep variable", &variable, &variables), setting.place());
        }
        let lost_a_key = |name: &str| self.is_damaged("step", name);
        if lost_a_key(name) && step.sweep.is_empty() || step.needs.iter().any(|n| lost_a_key(n)) {
            // The lost key may have been a sweep, so an unknown name proves nothing.
            let others = step.uses.iter().filter(|used| !matches!(used.target, Ref::Name(_)));
            return others.for_each(|used| self.used(used, &[]));
        }
        self.sweep(step, &variables);
        self.before_steps(step.when.iter().flat_map(|when| when.uses()), &variables, "`when`");
        let required = step.requires().iter().flat_map(Condition::uses);
        self.before_steps(required, &variables, "`requires`");
        let mut names = variables;
        if step.sees_its_task() {
            names.push(super::TASK);
        }
        for used in self.recipe.uses_of(step) {
            self.used(used, &names);
        }
    }

    /// Figures come too late for all but a step's commands and what they are given.
    fn figures_used(&mut self, step: &Step) {
        let figures = |used: &&Use| used.target.table().is_some();
        if step.job().is_none() || step.portable().is_some_and(|it| it.fixed() != Some(false)) {
            let what = if step.job().is_none() { "a source" } else { "a portable build" };
            for used in self.recipe.uses_of(step).filter(figures) {
                let error = Error::usage(format!("{what} cannot use `{}`", used.target));
                self.report(error.help("it must be the same whatever is measured"), &used.place);
            }
        }
        let in_containers = self.recipe.containers.values().flat_map(|container| &container.uses);
        self.before_steps(in_containers.filter(figures), &[], "a container");
    }

    fn needed_keys(&mut self, name: &Name, step: &Step) {
        let required = match &step.verb {
            Verb::Serve(service, _) if service.ready.is_none() => "ready",
            Verb::Extract(_) if step.from.is_none() => "from",
            Verb::Run(run, _)
                if run.nodes.is_none()
                    && (run.tasks_per_node.is_some() || run.mpi.or(run.ras).is_some()) =>
            {
                "nodes"
            }
            _ => return,
        };
        if !self.is_damaged("step", name) {
            self.refuse(format!("step `{name}` needs `{required}`"), &name.place);
        }
    }

    fn order(&mut self, step: &Step) {
        if let Some(from) = &step.from
            && let Some(verb) = self.step_named(from, &from.place)
        {
            let fault = match (&step.verb, verb) {
                (Verb::Extract(_), Verb::Run(..)) => None,
                (Verb::Extract(_), _) => Some("an extract step must be `from` a `run` step".to_owned()),
                (_, Verb::Build(Builder::Cmake(_), ..)) => Some(format!(
                    "a cmake build works only in its own folder, so it cannot be copied. Use `{{{{ step.{from}.dir }}}}`"
                )),
                (_, verb) if verb.has_tree() => None,
                _ => Some(
                    "only a source or a build has files to start from. To wait for another step, use `after`".to_owned(),
                ),
            };
            if let Some(fault) = fault {
                let error = Error::usage(format!("this step cannot be `from` `{from}`"));
                self.report(error.help(fault), &from.place);
            }
        }
        for earlier in &step.after {
            if self.step_named(earlier, &earlier.place).is_some_and(Verb::is_service)
                && step.verb.has_tree()
            {
                let fault = "only `run` and `serve` steps can be `after` a service";
                self.refuse(fault, &earlier.place);
            }
        }
    }

    fn paths(&mut self, step: &Step, job: &JobKeys) {
        let is_root =
            |name: &&Name| crate::files::normalize(name.text.as_ref()).as_os_str().is_empty();
        for name in job.write.keys().filter(is_root) {
            self.refuse("this is not the name of a file", &name.place);
        }
        let written = job.write.keys().map(|name| (name.text.clone(), &name.place));
        let workdir = job.workdir.iter().filter_map(|dir| Some((dir.fixed()?, dir.place())));
        let outputs = step.build().and_then(|build| build.outputs.as_ref());
        let outputs = outputs.into_iter().flat_map(|outputs| {
            outputs.fixed().into_iter().flatten().map(|path| (path, outputs.place()))
        });
        for (path, place) in written.chain(workdir).chain(outputs) {
            if let Err(error) = crate::files::inner_path(&path) {
                self.report(error, place);
            }
        }
    }

    fn sweep(&mut self, step: &Step, variables: &[&str]) {
        let own: usize = step.sweep.keys().map(|key| zipped(key).count()).sum();
        let mut visible = variables.len() - own;
        for (key, values) in &step.sweep {
            let parts = match values {
                OrTable::Plain(list) => vec![list],
                OrTable::Table(range, place) => {
                    if range.step.is_some() && range.factor.is_some() {
                        self.refuse("a range can have `step` or `factor`, but not both", place);
                    }
                    let by = range.step.iter().chain(&range.factor);
                    [&range.start, &range.end].into_iter().chain(by).collect()
                }
            };
            let uses: Vec<&Use> = parts.into_iter().flat_map(Dynamic::uses).collect();
            self.before_steps(uses.iter().copied(), &variables[..visible], "a sweep");
            // A sweep that asks what is installed is left to the plan.
            let asks_machine = Cell::new(false);
            let no_scope = |_: &Ref| {
                asks_machine.set(true);
                Err(Error::usage("there is no machine yet"))
            };
            if uses.is_empty()
                && let Err(error) = super::sweep_rows(key, values, &no_scope)
                && !asks_machine.get()
            {
                self.report(error, &key.place);
            }
            for name in zipped(key) {
                self.value_name(name, &key.place);
                self.not_a_param(name, &key.place);
                if variables[..visible].contains(&name) {
                    let message = format!("this step already has a sweep variable `{name}`");
                    self.refuse(message, &key.place);
                }
                visible += 1;
            }
        }
    }
}
