//! What a recipe's templates see: its params, the facts and the environment.

use std::sync::{Arc, OnceLock};

use indexmap::IndexMap;

use super::{Bindings, NodeId};
use crate::error::{Error, Exit, Result};
use crate::machine::facts::Facts;
use crate::recipe::{Recipe, Step};
use crate::secrets;
use crate::template::{Ref, Value, check_choice, read_as};

pub struct Context {
    pub recipe: Arc<Recipe>,
    pub facts: Arc<Facts>,
    /// The `--set` values that name this recipe's params, as typed.
    pub set: IndexMap<String, String>,
    /// Each is evaluated on first use, so that an unused one probes nothing.
    params: Vec<OnceLock<Result<Value>>>,
}

impl Context {
    /// Those of `set` that are not params of this recipe are left to the caller to judge.
    pub fn new(
        recipe: Arc<Recipe>,
        facts: Arc<Facts>,
        set: &[(String, String)],
    ) -> Result<Context> {
        let set = set
            .iter()
            .filter(|(name, _)| recipe.params.contains_key(name.as_str()))
            .cloned()
            .collect();
        let params = recipe.params.iter().map(|_| OnceLock::new()).collect();
        let context = Context { recipe, facts, set, params };
        context.set.iter().for_each(|(name, text)| secrets::learn(name, text));
        let errors = context.set.keys().filter_map(|name| context.param(name)?.err());
        Error::gather(errors.filter(|error| error.exit == Exit::Usage))?;
        Ok(context)
    }

    fn param(&self, name: &str) -> Option<Result<Value>> {
        let (position, _, param) = self.recipe.params.get_full(name)?;
        let scope = |target: &Ref| self.look_up(target);
        let evaluate = || {
            let choices = param.choices.iter().flatten().map(|choice| choice.value(&scope));
            let choices = choices.collect::<Result<Vec<_>>>()?;
            let check = |value: Value| match param.choices {
                Some(_) => check_choice(name, &value, &choices).map(|()| value),
                None => Ok(value),
            };
            let Some(text) = self.set.get(name) else {
                let value = param.default.value(&scope)?;
                secrets::learn(name, value.as_str().unwrap_or_default());
                return check(value).map_err(|error| error.at(param.default.place()));
            };
            if let Some(choice) = choices.iter().find(|choice| choice.as_str() == Some(text)) {
                return Ok(choice.clone());
            }
            let value = read_as(text, param.default.value(&scope).ok().as_ref()).and_then(check);
            value.map_err(|error| error.during(format!("--set {name}")).at(param.default.place()))
        };
        Some(self.params[position].get_or_init(evaluate).clone())
    }

    /// The params that have a value on this machine.
    pub fn params(&self) -> IndexMap<String, Value> {
        let names = self.recipe.params.keys();
        names.filter_map(|name| Some((name.text.clone(), self.param(name)?.ok()?))).collect()
    }

    /// Whether the param's value comes from a fact, and so may differ on another machine.
    pub fn follows_facts(&self, name: &str) -> bool {
        let (mut seen, mut pending) = (Vec::new(), vec![name]);
        while let Some(name) = pending.pop() {
            let param = self
                .recipe
                .params
                .get(name)
                .filter(|_| !self.set.contains_key(name) && !seen.contains(&name));
            seen.push(name);
            for used in param.iter().flat_map(|param| param.default.uses()) {
                match &used.target {
                    Ref::Name(other) => pending.push(other),
                    Ref::Fact(_) | Ref::Env(_) => return true,
                    _ => {}
                }
            }
        }
        false
    }

    /// The value of anything that belongs to no step. An unknown name is undefined.
    pub fn look_up(&self, target: &Ref) -> Result<Value> {
        Ok(match target {
            Ref::Name(name) => self.param(name).transpose()?.unwrap_or_default(),
            Ref::Fact(name) => self.facts.get(name)?,
            Ref::Env(name) => std::env::var(name).map(Value::from).unwrap_or_default(),
            Ref::RecipeDir => self.recipe.dir.to_string_lossy().into(),
            Ref::Jobs => 1.into(),
            Ref::StepDir(name) => format!("@{name}.dir@").into(),
            Ref::StepCommit(_) => "0".repeat(40).into(),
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
                Ref::Name(name) => {
                    let position =
                        step.variables.iter().flatten().position(|variable| variable == name);
                    position.map(|position| values.get(position).cloned().unwrap_or(().into()))
                }
                Ref::StepDir(name) => used(name).and_then(bindings.dir).map(Value::from),
                Ref::StepCommit(name) => used(name).and_then(bindings.commit).map(Value::from),
                Ref::Jobs => Some(bindings.jobs.into()),
                _ => None,
            };
            own.map_or_else(|| self.look_up(target), Ok)
        }
    }

    pub(super) fn check_requirements(&self) -> Result<()> {
        let scope = |target: &Ref| self.look_up(target);
        self.recipe.requires.iter().try_for_each(|condition| condition.require(&scope))
    }
}
