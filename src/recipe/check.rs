//! Finds the mistakes that span several keys.

use petgraph::Direction;
use petgraph::graph::{DiGraph, NodeIndex};

use super::setting::{Dynamic, Name, OrTable};
use super::syntax::RESERVED;
use super::verbs::{VERBS, takes};
use super::{Recipe, Step, Verb, zipped};
use crate::error::{Error, Place};
use crate::machine::facts;
use crate::template::{self, NAMESPACES, Ref, Use};

pub fn check(recipe: &mut Recipe, damaged: &[String]) -> Vec<Error> {
    let cycle = super::order::link(recipe).err();
    let mut checker = Checker { recipe, damaged, mistakes: Vec::from_iter(cycle) };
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

pub struct Checker<'a> {
    pub recipe: &'a Recipe,
    damaged: &'a [String],
    mistakes: Vec<Error>,
}

impl Checker<'_> {
    pub fn report(&mut self, error: Error, place: &Place) {
        self.mistakes.push(error.at(place));
    }

    /// Whether this param, container or step lost an entry to a mistake that is already reported.
    pub fn is_damaged(&self, table: &str, name: &str) -> bool {
        self.damaged.iter().any(|path| path == table || path.split_once('.') == Some((table, name)))
    }

    fn identifier(&mut self, name: &str, place: &Place) {
        let mut chars = name.chars();
        let is_valid = chars.next().is_some_and(|c| c.is_ascii_alphabetic() || c == '_')
            && chars.all(|c| c.is_ascii_alphanumeric() || c == '_');
        if !is_valid {
            let error = Error::usage(format!("`{name}` is not a valid name"));
            self.report(error.help("use letters, digits and `_`, and start with a letter"), place);
        }
    }

    /// Checks the name of a new param, sweep variable or metric.
    pub fn value_name(&mut self, name: &str, place: &Place) {
        self.identifier(name, place);
        if let Some((_, owner)) = RESERVED.iter().find(|(names, _)| names.contains(&name)) {
            self.report(Error::usage(format!("the name `{name}` is taken by {owner}")), place);
        }
    }

    pub fn not_a_param(&mut self, name: &str, place: &Place) {
        if let Some((param, _)) = self.recipe.params.get_key_value(name) {
            let at = param.place.location();
            self.report(
                Error::usage(format!("the name `{name}` is taken by the param at {at}")),
                place,
            );
        }
    }

    fn variable_names<'n>(&mut self, names: impl Iterator<Item = &'n Name>) {
        for name in names.filter(|name| name.is_empty() || name.contains(['=', '\0'])) {
            self.report(Error::usage("this cannot be the name of a variable"), &name.place);
        }
    }

    fn params(&mut self) {
        let params = &self.recipe.params;
        let mut graph = DiGraph::<(), ()>::new();
        for (name, param) in params {
            graph.add_node(());
            self.value_name(name, &name.place);
            let choices = param.choices.iter().flatten();
            self.before_steps(
                choices.chain([&param.default]).flat_map(Dynamic::uses),
                &[],
                "a param",
            );
            let fixed = |choices: &Vec<Dynamic>| choices.iter().map(Dynamic::fixed).collect();
            let choices: Option<Vec<_>> = param.choices.as_ref().and_then(fixed);
            if let (Some(default), Some(choices)) = (param.default.fixed(), choices)
                && let Err(error) = crate::template::check_choice(name, &default, &choices)
            {
                self.report(error, param.default.place());
            }
        }
        for (index, param) in params.values().enumerate() {
            for used in param.default.uses() {
                if let Ref::Name(name) = &used.target
                    && let Some(other) = params.get_index_of(name.as_str())
                {
                    graph.add_edge(NodeIndex::new(other), NodeIndex::new(index), ());
                }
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
            && let Some((name, _)) = params.get_index(node.index())
        {
            self.report(Error::usage(format!("param `{name}` {fault}")), &name.place);
        }
    }

    /// Checks what is evaluated while planning, before any step has a folder or a commit.
    pub fn before_steps<'u>(
        &mut self,
        uses: impl IntoIterator<Item = &'u Use>,
        names: &[&str],
        what: &str,
    ) {
        for used in uses {
            match &used.target {
                Ref::StepDir(_) | Ref::StepCommit(_) => {
                    let error = Error::usage(format!("{what} cannot use `{}`", used.target));
                    self.report(error.help("it is needed before any step has run"), &used.place);
                }
                _ => self.used(used, names),
            }
        }
    }

    /// Checks that something used exists, where `names` are in scope beside the params.
    pub fn used(&mut self, used: &Use, names: &[&str]) {
        let params = &self.recipe.params;
        let error = match &used.target {
            Ref::Name(name) if names.contains(&name.as_str()) => return,
            Ref::Name(name) if params.contains_key(name.as_str()) => return,
            Ref::Name(name) if self.is_damaged("params", name) => return,
            Ref::Name(name) if NAMESPACES.contains(&name.as_str()) => {
                let error =
                    Error::usage(format!("`{name}` is a group of names, and has no value itself"));
                error.help(format!("write `{name}.NAME`"))
            }
            Ref::Name(name) => Error::unknown(
                "name",
                name,
                params.keys().map(|key| &**key).chain(names.iter().copied()),
            ),
            Ref::Fact(name) if !facts::is_known(name) => {
                Error::unknown("fact", name, facts::names())
            }
            Ref::StepDir(name) | Ref::StepCommit(name) => {
                match (self.step_named(name, &used.place), &used.target) {
                    (Some(verb), Ref::StepDir(_)) if !verb.has_tree() => {
                        Error::usage(format!("`{name}` has no `dir`: only sources and builds do"))
                    }
                    (Some(verb), Ref::StepCommit(_)) if verb != Verb::Clone => {
                        Error::usage(format!("`{name}` has no `commit`: only `clone` steps do"))
                    }
                    _ => return,
                }
            }
            _ => return,
        };
        self.report(error, &used.place);
    }

    /// The verb of the step `name`, which is reported if there is none.
    fn step_named(&mut self, name: &str, place: &Place) -> Option<Verb> {
        let verb = self.recipe.steps.get(name).map(|step| step.verb);
        if verb.is_none() && !self.is_damaged("step", name) {
            self.report(Error::unknown("step", name, self.recipe.steps.keys()), place);
        }
        verb
    }

    fn step(&mut self, name: &Name, step: &Step) {
        self.identifier(name, &name.place);
        self.keys(name, step);
        self.order(step);
        let variables: Vec<&str> = step.variables.iter().flatten().map(String::as_str).collect();
        if step.verb == Verb::Extract {
            return super::check_table::check(self, name, step, &variables);
        }
        self.variable_names(step.env.keys());
        self.paths(step);
        let is_client = |other: &Step| other.after.iter().any(|earlier| **earlier == **name);
        if step.verb == Verb::Serve
            && self.damaged.is_empty()
            && !self.recipe.steps.values().any(is_client)
        {
            let error = Error::usage(format!("the service `{name}` would never start"));
            let help = format!("give the steps that use it after = [\"{name}\"]");
            self.report(error.help(help), &name.place);
        }
        if let Some(setting) = &step.container
            && let Some(Some(container)) = setting.fixed()
            && !self.recipe.containers.contains_key(container.as_str())
            && !self.is_damaged("container", &container)
        {
            let known = self.recipe.containers.keys();
            self.report(Error::unknown("container", &container, known), setting.place());
        }
        if let Some(setting) = &step.together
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
        self.before_steps(step.requires.iter().flat_map(|it| it.uses()), &variables, "`requires`");
        let mut names = variables;
        if self.recipe.has_task_in_scope(step) {
            names.push(super::TASK);
        }
        for used in self.recipe.uses_of(step) {
            self.used(used, &names);
        }
    }

    fn keys(&mut self, name: &Name, step: &Step) {
        for key in step.written.iter().filter(|key| !takes(step.verb, key)) {
            let word =
                |verb| VERBS.iter().find(|(_, each)| *each == verb).map_or("", |(word, _)| word);
            let takers = VERBS.iter().filter(|(_, verb)| takes(*verb, key)).map(|(word, _)| *word);
            let error = Error::usage(format!("a `{}` step has no key `{key}`", word(step.verb)));
            let help = format!("it is a key of {} steps", takers.collect::<Vec<_>>().join(", "));
            self.report(error.help(help), &key.place);
        }
        let has = |key: &str| step.written.iter().any(|written| &**written == key);
        let required = match step.verb {
            Verb::Download => "sha256",
            Verb::Serve => "ready",
            Verb::Extract => "from",
            Verb::Run if has("tasks_per_node") || has("mpi") => "nodes",
            _ => return,
        };
        if !has(required) && !self.is_damaged("step", name) {
            self.report(Error::usage(format!("step `{name}` needs `{required}`")), &name.place);
        }
    }

    fn order(&mut self, step: &Step) {
        if let Some(from) = &step.from
            && let Some(verb) = self.step_named(from, &from.place)
        {
            let fault = match (step.verb, verb) {
                (Verb::Extract, Verb::Run) => None,
                (Verb::Extract, _) => Some("an extract step must be `from` a `run` step".to_owned()),
                (_, Verb::Cmake) => Some(format!(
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
            let fault = match self.step_named(earlier, &earlier.place) {
                Some(Verb::Extract) => {
                    "a step cannot be `after` a table. Name the table's run step"
                }
                Some(Verb::Serve) if step.verb.has_tree() => {
                    "only `run` and `serve` steps can be `after` a service"
                }
                _ => continue,
            };
            self.report(Error::usage(fault), &earlier.place);
        }
    }

    fn paths(&mut self, step: &Step) {
        let is_root =
            |name: &&Name| crate::files::normalize(name.text.as_ref()).as_os_str().is_empty();
        for name in step.write.keys().filter(is_root) {
            self.report(Error::usage("this is not the name of a file"), &name.place);
        }
        let written = step.write.keys().map(|name| (name.text.clone(), &name.place));
        let workdir = step.workdir.iter().filter_map(|dir| Some((dir.fixed()?, dir.place())));
        let outputs = step.outputs.iter().flat_map(|outputs| {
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
                        self.report(
                            Error::usage("a range can have `step` or `factor`, but not both"),
                            place,
                        );
                    }
                    [&range.start, &range.end]
                        .into_iter()
                        .chain(&range.step)
                        .chain(&range.factor)
                        .collect()
                }
            };
            let uses: Vec<&Use> = parts.into_iter().flat_map(Dynamic::uses).collect();
            self.before_steps(uses.iter().copied(), &variables[..visible], "a sweep");
            let no_scope = |_: &Ref| Ok(template::Value::UNDEFINED);
            if uses.is_empty()
                && let Err(error) = super::sweep_rows(key, values, &no_scope)
            {
                self.report(error, &key.place);
            }
            for name in zipped(key) {
                self.value_name(name, &key.place);
                self.not_a_param(name, &key.place);
                if variables[..visible].contains(&name) {
                    let error =
                        Error::usage(format!("this step already has a sweep variable `{name}`"));
                    self.report(error, &key.place);
                }
                visible += 1;
            }
        }
    }
}
