//! Templates and expressions: minijinja's language, with stricter numbers and with values kept
//! apart from the text around them, so that a shell command can quote them.

mod expression;
mod functions;
mod lists;
mod pending;
pub mod probes;
mod rewrite;
pub mod shell;
pub mod software;
mod typed;
mod version;

pub use minijinja::Value;
use minijinja::machinery::{self, ast};
use minijinja::value::ValueKind;

use crate::error::{Error, Place, Result};
use crate::limits;
pub use expression::{Expression, unmet};
pub use functions::series;
pub use lists::SUMMARIES;
use pending::is_pending;
pub use pending::pending;
pub use probes::looks_at_machine;
pub use typed::{check_choice, read_as};

/// The names that stand before a dot, as in `gpu.count`.
pub const NAMESPACES: [&str; 9] =
    ["step", "recipe", "env", "pipe", "gpu", "cuda", "rocm", "cpu", "host"];

/// Something outside an expression that it uses.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ref {
    /// A param, sweep variable, field or metric.
    Name(String),
    Fact(String),
    Env(String),
    StepDir(String),
    StepCommit(String),
    /// The summary rows of a table.
    StepRows(String),
    /// A table's best row, or one column of it.
    StepBest(String, Option<String>),
    /// The function `at` of a derived table, with the keys that it is given and the column taken of it.
    At(Vec<String>, Option<String>),
    RecipeDir,
    Jobs,
    HostCount,
    /// The running `pipe`.
    Program,
    /// What functions such as `find_program` ask. No recipe names it, so it is in no [`Use`].
    Software,
}

impl Ref {
    pub fn name(&self) -> Option<&str> {
        if let Ref::Name(name) = self { Some(name) } else { None }
    }

    /// The table whose figures it stands for.
    pub fn table(&self) -> Option<&str> {
        match self {
            Ref::StepRows(name) | Ref::StepBest(name, _) => Some(name),
            _ => None,
        }
    }

    /// Whether it has a value only once some step has run.
    pub fn is_of_a_step(&self) -> bool {
        matches!(self, Ref::StepDir(_) | Ref::StepCommit(_)) || self.table().is_some()
    }
}

impl std::fmt::Display for Ref {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Ref::Name(name) | Ref::Fact(name) => f.write_str(name),
            Ref::Env(name) => write!(f, "env.{name}"),
            Ref::StepDir(name) => write!(f, "step.{name}.dir"),
            Ref::StepCommit(name) => write!(f, "step.{name}.commit"),
            Ref::StepRows(name) => write!(f, "step.{name}.rows"),
            Ref::StepBest(name, None) => write!(f, "step.{name}.best"),
            Ref::StepBest(name, Some(column)) => write!(f, "step.{name}.best.{column}"),
            Ref::At(..) => f.write_str("at"),
            Ref::RecipeDir => f.write_str("recipe.dir"),
            Ref::Jobs => f.write_str("pipe.jobs"),
            Ref::HostCount => f.write_str("pipe.hosts"),
            Ref::Program => f.write_str("pipe.program"),
            Ref::Software => f.write_str("the installed software"),
        }
    }
}

/// A [`Ref`] and where it is written.
#[derive(Clone, Debug)]
pub struct Use {
    pub target: Ref,
    pub place: Place,
}

/// Gives the value of each [`Ref`].
pub type Scope<'a> = &'a dyn Fn(&Ref) -> Result<Value>;

#[derive(Clone, Debug)]
pub struct Template {
    parts: Vec<Statement>,
    uses: Vec<Use>,
    pub place: Place,
}

#[derive(Clone, Debug)]
enum Statement {
    Text(String),
    Emit(Expression),
    If(Expression, Vec<Statement>, Vec<Statement>),
    For(Box<Loop>),
    Set(String, Expression),
}

#[derive(Clone, Debug)]
struct Loop {
    names: Vec<String>,
    list: Expression,
    /// `loop` counts only the items for which this holds.
    filter: Option<Expression>,
    body: Vec<Statement>,
}

/// A stretch of a rendered template.
pub enum Piece<'a> {
    /// The recipe's own text.
    Text(&'a str),
    Value(Value, &'a Place),
}

impl Template {
    pub fn parse(source: &str, place: &Place) -> Result<Template> {
        if !source.contains("{{") && !source.contains("{%") {
            let parts = vec![Statement::Text(source.to_owned())];
            return Ok(Template { parts, uses: Vec::new(), place: place.clone() });
        }
        // Comments are off, as `{#` is also the start of the shell's `${#x}`.
        let syntax = minijinja::syntax::SyntaxConfig::builder()
            .comment_delimiters("{\0#", "#\0}")
            .keep_trailing_newline(true)
            .build()
            .map_err(Error::usage)?;
        expression::check_length(source, false, syntax.clone()).map_err(|e| e.at(place))?;
        let tree = machinery::parse(source, "", syntax)
            .map_err(|error| expression::syntax_error(&error, source, place))?;
        let mut compiler = Compiler { source, place, bound: Vec::new(), uses: Vec::new() };
        let parts = compiler.block(std::slice::from_ref(&tree))?;
        Ok(Template { parts, uses: compiler.uses, place: place.clone() })
    }

    pub fn uses(&self) -> &[Use] {
        &self.uses
    }

    /// The value, if the template has no expression in it.
    pub fn fixed(&self) -> Option<Value> {
        match self.parts.as_slice() {
            [Statement::Text(text)] => Some(text.as_str().into()),
            _ => None,
        }
    }

    /// The value of a lone `{{ expression }}`, with its type; else the text.
    pub fn value(&self, scope: Scope) -> Result<Value> {
        match self.parts.as_slice() {
            [Statement::Emit(expression)] => expression.eval(scope),
            [Statement::Text(text)] => Ok(text.as_str().into()),
            _ => self.text(scope).map(Value::from),
        }
    }

    pub fn text(&self, scope: Scope) -> Result<String> {
        let mut out = String::new();
        for piece in self.pieces(scope)? {
            match piece {
                Piece::Text(text) => out.push_str(text),
                Piece::Value(value, place) => {
                    out.push_str(&words(&value).map_err(|e| e.at(place))?.join(" "));
                }
            }
            self.check_size(out.len())?;
        }
        Ok(out)
    }

    /// The text as a shell script in which each value is quoted to stay text.
    pub fn script(&self, scope: Scope) -> Result<String> {
        let script = shell::assemble(&self.pieces(scope)?).map_err(|e| e.at(&self.place))?;
        self.check_size(script.len())?;
        Ok(script)
    }

    fn check_size(&self, bytes: usize) -> Result<()> {
        if bytes > limits::TEMPLATE_OUTPUT_BYTES {
            return Err(too_much_work().at(&self.place));
        }
        Ok(())
    }

    fn pieces(&self, scope: Scope) -> Result<Vec<Piece<'_>>> {
        let mut render =
            Render { scope, locals: Vec::new(), out: Vec::new(), fuel: limits::TEMPLATE_FUEL };
        render.block(&self.parts).map_err(|error| error.at(&self.place))?;
        Ok(render.out)
    }
}

/// The error of a function that an expression calls.
fn invalid(message: String) -> minijinja::Error {
    minijinja::Error::new(minijinja::ErrorKind::InvalidOperation, message)
}

fn too_much_work() -> Error {
    Error::usage("this template is too large or takes too long to fill in")
        .help("generate large inputs in a build step")
}

/// The items of a list; text is not one.
pub fn items(value: &Value) -> Option<Vec<Value>> {
    let is_list = matches!(value.kind(), ValueKind::Seq | ValueKind::Iterable);
    is_list.then(|| value.try_iter().ok()).flatten().map(Iterator::collect)
}

/// A single value as text. Booleans are spelt as in TOML.
pub fn word(value: &Value) -> Result<String> {
    match value.kind() {
        ValueKind::Bool => Ok(value.is_true().to_string()),
        _ if let Some(text) = value.as_str() => Ok(text.to_owned()),
        _ if version::is_version(value) => Ok(value.to_string()),
        ValueKind::Number | ValueKind::Plain => Ok(value.to_string()),
        ValueKind::None | ValueKind::Undefined => Err(Error::usage("this has no value here")
            .help("give a default with `| default(VALUE)`, or add `when` to the step or `requires` to the recipe")),
        _ => Err(Error::usage(format!("expected a single value, found {}", describe(value)))),
    }
}

/// A value as words: one, or one for each item of a list.
pub fn words(value: &Value) -> Result<Vec<String>> {
    match items(value).filter(|_| !version::is_version(value)) {
        Some(items) => items.iter().map(word).collect(),
        None => Ok(vec![word(value)?]),
    }
}

/// A value with its type, for a message.
pub fn describe(value: &Value) -> String {
    match value.kind() {
        _ if is_pending(value) => "a figure that only the run will give".to_owned(),
        _ if version::is_version(value) => format!("the version {value}"),
        ValueKind::String => format!("the text '{}'", crate::text::shorten(&value.to_string(), 60)),
        ValueKind::Number => format!("the number {value}"),
        ValueKind::Bool => value.is_true().to_string(),
        ValueKind::None | ValueKind::Undefined => "no value".to_owned(),
        ValueKind::Map => "a table".to_owned(),
        _ => "a list".to_owned(),
    }
}

/// Turns minijinja's tree into [`Statement`]s.
struct Compiler<'a> {
    source: &'a str,
    place: &'a Place,
    /// Names that `for` and `set` have introduced.
    bound: Vec<String>,
    uses: Vec<Use>,
}

impl Compiler<'_> {
    fn block(&mut self, statements: &[ast::Stmt]) -> Result<Vec<Statement>> {
        let mut parts = Vec::new();
        for statement in statements {
            match statement {
                ast::Stmt::Template(template) => parts.extend(self.block(&template.children)?),
                ast::Stmt::EmitRaw(raw) => parts.push(Statement::Text(raw.raw.to_owned())),
                ast::Stmt::EmitExpr(emit) => {
                    parts.push(Statement::Emit(self.expression(&emit.expr)?))
                }
                ast::Stmt::IfCond(branch) => parts.push(Statement::If(
                    self.expression(&branch.expr)?,
                    self.block(&branch.true_body)?,
                    self.block(&branch.false_body)?,
                )),
                ast::Stmt::ForLoop(each) if !each.recursive && each.else_body.is_empty() => {
                    let (list, outer) = (self.expression(&each.iter)?, self.bound.len());
                    let names = self.bind(&each.target)?;
                    let filter = each.filter_expr.as_ref().map(|it| self.expression(it));
                    let filter = filter.transpose()?;
                    self.bound.push("loop".to_owned());
                    let body = self.block(&each.body)?;
                    self.bound.truncate(outer);
                    parts.push(Statement::For(Box::new(Loop { names, list, filter, body })));
                }
                ast::Stmt::Set(set) if matches!(set.target, ast::Expr::Var(_)) => {
                    let value = self.expression(&set.expr)?;
                    parts.push(Statement::Set(self.bind(&set.target)?.remove(0), value));
                }
                _ => return Err(self.unsupported()),
            }
        }
        Ok(parts)
    }

    fn bind(&mut self, target: &ast::Expr) -> Result<Vec<String>> {
        let targets = match target {
            ast::Expr::List(list) => list.items.as_slice(),
            ast::Expr::Tuple(tuple) => tuple.items.as_slice(),
            single => std::slice::from_ref(single),
        };
        let name = |target: &ast::Expr| match target {
            ast::Expr::Var(variable) => Ok(variable.id.to_owned()),
            _ => Err(self.unsupported()),
        };
        let names = targets.iter().map(name).collect::<Result<Vec<_>>>()?;
        self.bound.extend(names.iter().cloned());
        Ok(names)
    }

    fn expression(&mut self, tree: &ast::Expr) -> Result<Expression> {
        let Compiler { source, place, bound, .. } = self;
        let expression = Expression::compile(tree, source, place, bound, |it, tree| it.code(tree))?;
        let is_free = |used: &&Use| !matches!(&used.target, Ref::Name(n) if self.bound.contains(n));
        self.uses.extend(expression.uses().iter().filter(is_free).cloned());
        Ok(expression)
    }

    fn unsupported(&self) -> Error {
        Error::usage(
            "a recipe's templates can use only plain `if`, `for`, `set` and `raw` statements",
        )
        .at(self.place)
    }
}

struct Render<'t, 's> {
    scope: Scope<'s>,
    locals: Vec<(&'t str, Value)>,
    out: Vec<Piece<'t>>,
    fuel: u64,
}

impl<'t> Render<'t, '_> {
    fn block(&mut self, parts: &'t [Statement]) -> Result<()> {
        for part in parts {
            match part {
                Statement::Text(text) => {
                    self.burn(text.len() / 64)?;
                    self.out.push(Piece::Text(text));
                }
                Statement::Emit(expression) => {
                    let value = self.eval(expression)?;
                    self.out.push(Piece::Value(value, &expression.place));
                }
                Statement::If(test, then, otherwise) => {
                    let branch = if self.eval(test)?.is_true() { then } else { otherwise };
                    self.block(branch)?;
                }
                Statement::For(each) => self.repeat(each)?,
                Statement::Set(name, value) => {
                    let value = self.eval(value)?;
                    self.locals.push((name, value));
                }
            }
        }
        Ok(())
    }

    fn repeat(&mut self, Loop { names, list, filter, body }: &'t Loop) -> Result<()> {
        let wrong = |value: &Value, wanted: &str| {
            Error::usage(format!("expected {wanted}, found {}", describe(value))).at(&list.place)
        };
        let value = self.eval(list)?;
        let all = if is_pending(&value) { Some(vec![value.clone()]) } else { items(&value) };
        let all = all.ok_or_else(|| wrong(&value, "a list"))?;
        let (outer, mut kept) = (self.locals.len(), Vec::new());
        for item in all {
            self.burn(0)?;
            let values = match names.len() {
                count if count == 1 || is_pending(&item) => vec![item; count],
                count => items(&item)
                    .filter(|values| values.len() == count)
                    .ok_or_else(|| wrong(&item, &format!("lists of {count} values")))?,
            };
            self.locals.extend(names.iter().map(String::as_str).zip(values));
            let verdict = filter.as_ref().map(|filter| self.eval(filter)).transpose()?;
            let bindings = self.locals.split_off(outer);
            kept.extend(verdict.is_none_or(|verdict| verdict.is_true()).then_some(bindings));
        }
        let length = kept.len();
        for (index, bindings) in kept.into_iter().enumerate() {
            self.locals.extend(bindings);
            let (first, last) = (index == 0, index + 1 == length);
            let info =
                minijinja::context!(index => index + 1, index0 => index, first, last, length);
            self.locals.push(("loop", info));
            self.block(body)?;
            self.locals.truncate(outer);
        }
        Ok(())
    }

    fn eval(&mut self, expression: &Expression) -> Result<Value> {
        let value = expression.eval(&|target| match self
            .locals
            .iter()
            .rfind(|(name, _)| target.name() == Some(name))
        {
            Some((_, value)) => Ok(value.clone()),
            None => (self.scope)(target),
        })?;
        self.burn(value.as_str().map_or_else(|| value.len().unwrap_or(0), |text| text.len() / 64))?;
        Ok(value)
    }

    fn burn(&mut self, extra: usize) -> Result<()> {
        self.fuel = self.fuel.checked_sub(1 + extra as u64).ok_or_else(too_much_work)?;
        Ok(())
    }
}

#[cfg(test)]
mod tests;
