//! What a recipe's templates see: its params, the facts and the environment.

use std::sync::{Arc, Mutex, OnceLock};

use indexmap::{IndexMap, IndexSet};

use super::{Bindings, NodeId, TaskPlace};
use crate::error::{Error, Exit, Result};
use crate::machine::facts::Facts;
use crate::model::Membership;
use crate::recipe::setting::{Condition, Dynamic, Optional};
use crate::recipe::syntax::Member;
use crate::recipe::{Param, Recipe, Step, TASK};
use crate::secrets;
use crate::template::{self, Ref, Scope, Value, check_choice, read_as, unmet};

#[derive(Clone)]
pub struct Context {
    pub recipe: Arc<Recipe>,
    pub facts: Arc<Facts>,
    /// The `--set` values that name this recipe's params, as typed.
    pub set: IndexMap<String, String>,
    /// That of the suite that uses the recipe.
    pub suite: Option<Box<Context>>,
    /// The steps of which the recipe's bundle has builds.
    pub packed_steps: Vec<String>,
    /// How many hosts the run has. It is 1 until they are counted.
    host_count: usize,
    /// Each is evaluated on first use, so that an unused one probes nothing.
    params: Vec<OnceLock<Result<Value>>>,
    /// What is to be said of the requirements that a missing value has left open.
    not_checked: Arc<Mutex<IndexSet<String>>>,
}

impl Context {
    /// Of two values in `set` for one param the later wins. Those that are for no param of this
    /// recipe are left to the caller to judge.
    pub fn new(
        recipe: Arc<Recipe>,
        facts: Arc<Facts>,
        set: &[(String, String)],
    ) -> Result<Context> {
        let outer = |suite| Context::new(suite, facts.clone(), set).map(Box::new);
        let suite = recipe.suite.clone().map(outer).transpose()?;
        for (name, param) in &recipe.params {
            let written = param.choices.iter().flatten().chain([&param.default]);
            for value in written.filter_map(|setting| setting.fixed()) {
                let text = value.as_str().unwrap_or_default();
                match param.secret {
                    Some(true) => secrets::learn(name, text),
                    Some(false) => secrets::learn_public(name, text),
                    None => secrets::learn_written(name, text),
                }
            }
        }
        let mut own_set = IndexMap::new();
        for (written, text) in set {
            if let Some(name) = recipe.param_set_by(written) {
                secrets::learn(name, text);
                own_set.insert(name.to_owned(), text.clone());
            }
        }
        let params = recipe.params.iter().map(|_| OnceLock::new()).collect();
        let context = Context {
            recipe,
            facts,
            set: own_set,
            suite,
            host_count: 1,
            params,
            packed_steps: Vec::new(),
            not_checked: Arc::default(),
        };
        // What is masked must be settled before anything is printed, also for a param that is unused.
        let declared = context.recipe.params.iter().filter(|(_, param)| param.secret.is_some());
        let declared =
            declared.map(|(name, _)| &name.text).filter(|it| !context.set.contains_key(*it));
        let errors =
            context.set.keys().chain(declared).filter_map(|name| context.param(name)?.err());
        Error::gather(errors.filter(|error| error.exit == Exit::Usage))?;
        Ok(context)
    }

    /// Tells the recipe and its suites how many hosts the run has.
    pub fn count_hosts(&mut self, hosts: &[String]) {
        self.host_count = hosts.len().max(1);
        self.suite.iter_mut().for_each(|suite| suite.count_hosts(hosts));
    }

    fn param(&self, name: &str) -> Option<Result<Value>> {
        let (position, _, param) = self.recipe.params.get_full(name)?;
        Some(self.params[position].get_or_init(|| self.evaluate(name, param)).clone())
    }

    /// `--set` wins over a suite's `set`, and that over the default.
    fn evaluate(&self, name: &str, param: &Param) -> Result<Value> {
        let scope = |target: &Ref| self.look_up(target);
        let choices = param.choices.iter().flatten().map(|choice| choice.value(&scope));
        let choices = choices.collect::<Result<Vec<_>>>()?;
        let check = |value: Value| {
            match (param.secret, value.as_str()) {
                (Some(false), Some(text)) => secrets::learn_public(name, text),
                (_, Some(text)) => secrets::learn(name, text),
                (Some(true), None) if !value.is_none() => {
                    let error = Error::usage(format!("the secret `{name}` must be text"));
                    return Err(error.help("put its default in quotes"));
                }
                _ => {}
            }
            if param.choices.is_some() {
                check_choice(name, &value, &choices)?;
            }
            Ok(value)
        };
        let read = |text: &str| match choices.iter().find(|choice| choice.as_str() == Some(text)) {
            Some(choice) => Ok(choice.clone()),
            None => read_as(text, param.default.value(&scope).ok().as_ref()).and_then(check),
        };

        if let Some(text) = self.set.get(name) {
            return read(text)
                .map_err(|error| error.during(format!("--set {name}")).at(param.default.place()));
        }
        if let Some((suite, setting)) = self.set_by_suite(name) {
            let given = setting.value(&|target| suite.look_up(target))?;
            // A single value is read as the type of the default, as for `--set`.
            let value = match template::word(&given) {
                Ok(text) => read(&text),
                Err(_) => check(given),
            };
            return value.map_err(|error| error.at(setting.place()));
        }
        check(param.default.value(&scope)?).map_err(|error| error.at(param.default.place()))
    }

    /// The contexts of the recipe's suites, the innermost first.
    pub fn suites(&self) -> impl Iterator<Item = &Context> {
        std::iter::successors(self.suite.as_deref(), |suite| suite.suite.as_deref())
    }

    /// Each of those, with its `[use]` table that leads to the recipe.
    fn memberships(&self) -> impl Iterator<Item = (&Context, &Member)> {
        let inner = std::iter::once(self).chain(self.suites());
        inner.filter_map(|inner| inner.suite.as_deref().zip(inner.recipe.as_member()))
    }

    /// The value that its suite gives a param, with that suite.
    fn set_by_suite(&self, name: &str) -> Option<(&Context, &Dynamic)> {
        let (suite, member) = self.memberships().next()?;
        Some((suite, member.set.get(name)?))
    }

    /// How its suites want the recipe judged on this machine. None if it is in no suite.
    pub fn membership(&self) -> Result<Option<Membership>> {
        if self.suite.is_none() {
            return Ok(None);
        }
        let mut membership = Membership::default();
        for (suite, member) in self.memberships() {
            let scope = |target: &Ref| suite.look_up(target);
            let within = member.within.get(&scope)?.map(|percent| percent.0);
            membership.within = membership.within.or(within);
            membership.optional |= member.optional.get_or(&scope, false)?;
            membership.optional |= unmet(&member.when, &scope)?.is_some();
        }
        Ok(Some(membership))
    }

    /// Fails with exit 4 if a suite's `when` or `requires` leaves the recipe out.
    pub fn check_suites(&self) -> Result<()> {
        for (suite, member) in self.memberships() {
            if let Some(reason) = unmet(&member.when, &|target| suite.look_up(target))? {
                return Err(Error::lacking(member.otherwise.as_ref().unwrap_or(&reason)));
            }
            suite.check_requirements()?;
        }
        Ok(())
    }

    /// The params that have a value on this machine.
    pub fn params(&self) -> IndexMap<String, Value> {
        let names = self.recipe.settable().map(|(name, _)| name);
        names.filter_map(|name| Some((name.text.clone(), self.param(name)?.ok()?))).collect()
    }

    /// What a param's value is made from, unless it is set: its suite's `set`, or else its default. Each
    /// comes with the recipe or suite in whose text it stands.
    pub(super) fn uses_for_param(&self, name: &str) -> Vec<(&Context, &template::Use)> {
        let default = || Some((self, &self.recipe.params.get(name)?.default));
        let source = self.set_by_suite(name).or_else(default);
        let Some((context, text)) = source.filter(|_| !self.set.contains_key(name)) else {
            return Vec::new();
        };
        text.uses().into_iter().map(|used| (context, used)).collect()
    }

    /// Whether the param's value comes from a fact, and so may differ on another machine.
    pub fn follows_facts(&self, name: &str) -> bool {
        let (mut seen, mut pending) = (Vec::new(), self.uses_for_param(name));
        while let Some((context, used)) = pending.pop() {
            match &used.target {
                Ref::Fact(_) | Ref::Env(_) => return true,
                Ref::Name(other) if !seen.contains(&(&context.recipe.name, other)) => {
                    seen.push((&context.recipe.name, other));
                    pending.extend(context.uses_for_param(other));
                }
                _ => {}
            }
        }
        false
    }

    /// The value of anything that belongs to no step. An unknown name is undefined.
    pub fn look_up(&self, target: &Ref) -> Result<Value> {
        Ok(match target {
            Ref::Name(name) => self.param(name).transpose()?.unwrap_or_default(),
            Ref::Fact(name) => self.facts.get(name)?,
            Ref::Env(name) => {
                self.facts.software.variable(name).map(Value::from).unwrap_or_default()
            }
            Ref::RecipeDir => self.recipe.dir.to_string_lossy().into(),
            Ref::Software => self.facts.software.clone().into_value(),
            Ref::Jobs => 1.into(),
            Ref::HostCount => self.host_count.into(),
            Ref::Program => crate::process::program::own()?.to_string_lossy().into(),
            Ref::StepDir(name) => format!("@{name}.dir@").into(),
            Ref::StepCommit(_) => "0".repeat(40).into(),
            Ref::StepRows(_) | Ref::StepBest(..) => template::pending(target.to_string()),
            Ref::At(..) => Value::UNDEFINED,
        })
    }

    /// The scope of one point of a step, where `used` finds a dependency's node by its name.
    pub(super) fn scope<'a>(
        &'a self,
        step: &'a Step,
        values: &'a [Value],
        bindings: &'a Bindings,
        used: impl Fn(&str) -> Option<NodeId> + 'a,
    ) -> impl Fn(&Ref) -> Result<Value> + 'a {
        move |target| {
            let own = match target {
                Ref::Name(name) if !self.recipe.defines(step, name) => {
                    TaskPlace::stand_in(step, values)?.filter(|_| name == TASK)
                }
                Ref::Name(name) => {
                    let position = step.variable_names().position(|variable| variable == name);
                    position.map(|position| values.get(position).cloned().unwrap_or(().into()))
                }
                Ref::StepDir(name) => used(name).and_then(bindings.dir).map(Value::from),
                Ref::StepCommit(name) => used(name).and_then(bindings.commit).map(Value::from),
                Ref::StepRows(_) | Ref::StepBest(..) => (bindings.figures)(target).transpose()?,
                Ref::Jobs => Some(bindings.jobs.into()),
                _ => None,
            };
            own.map_or_else(|| self.look_up(target), Ok)
        }
    }

    pub(super) fn check_requirements(&self) -> Result<()> {
        let scope = |target: &Ref| self.look_up(target);
        self.recipe.requires.iter().try_for_each(|condition| self.require(condition, &scope))
    }

    /// Fails with exit 4 on a miss.
    pub fn require(&self, condition: &Condition, scope: Scope) -> Result<()> {
        let note = condition.require(scope)?;
        self.not_checked.lock().unwrap().extend(note);
        Ok(())
    }

    /// Of the requirements that have been looked at so far, with those of its suites.
    pub fn not_checked(&self) -> Vec<String> {
        let all = self.suites().chain([self]);
        all.flat_map(|context| context.not_checked.lock().unwrap().clone()).collect()
    }
}
