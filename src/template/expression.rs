//! One compiled expression.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use minijinja::machinery::{self, Token, ast};
use minijinja::syntax::SyntaxConfig;
use minijinja::value::Object;
use minijinja::{ErrorKind, Value};

use super::functions::ENVIRONMENT;
use super::rewrite::{Rewriter, SOFTWARE};
use super::{Ref, Scope, Use, is_pending, pending};
use crate::error::{Error, Place, Result};
use crate::limits;

#[derive(Clone, Debug)]
pub struct Expression {
    /// Absent when the expression is a bare name.
    program: Option<Arc<minijinja::Expression<'static, 'static>>>,
    /// The program knows these as `v0`, `v1`, ...
    uses: Vec<Use>,
    /// It calls a function such as `find_program`.
    pub asks_software: bool,
    /// The expression as written.
    pub source: Arc<str>,
    pub place: Place,
}

type Rewrite = fn(&mut Rewriter, &ast::Expr) -> Result<String>;

impl Expression {
    /// Reads a bare expression, one without `{{ }}`.
    pub fn parse(source: &str, place: &Place) -> Result<Expression> {
        Expression::parse_by(source, place, |rewriter, tree| rewriter.code(tree))
    }

    /// Reads one whose value is true, false, or missing if a missing value leaves it open.
    pub fn parse_question(source: &str, place: &Place) -> Result<Expression> {
        Expression::parse_by(source, place, |rewriter, tree| rewriter.question(tree))
    }

    fn parse_by(source: &str, place: &Place, rewrite: Rewrite) -> Result<Expression> {
        if source.trim_start().starts_with("{{") {
            let error = Error::usage("this key takes an expression, not a template");
            return Err(error.help("leave out `{{` and `}}`").at(place));
        }
        check_length(source, true, SyntaxConfig::default()).map_err(|error| error.at(place))?;
        let tree = machinery::parse_expr(source).map_err(|e| syntax_error(&e, source, place))?;
        let compiled = Expression::compile(&tree, source, place, &[], rewrite)?;
        Ok(Expression { source: source.trim().into(), place: place.clone(), ..compiled })
    }

    pub(super) fn compile(
        tree: &ast::Expr,
        source: &str,
        place: &Place,
        bound: &[String],
        rewrite: Rewrite,
    ) -> Result<Expression> {
        let mut rewriter =
            Rewriter { source, place, bound, uses: Vec::new(), asks_software: false };
        let code = rewrite(&mut rewriter, tree)?;
        let range = rewriter.range(tree);
        let place = place.within(source, range.clone());
        let program = match code.as_str() {
            "v0" => None,
            _ => Some(Arc::new(
                ENVIRONMENT.compile_expression_owned(code).map_err(|e| explain(&e).at(&place))?,
            )),
        };
        let source = source.get(range).unwrap_or(source).into();
        let Rewriter { uses, asks_software, .. } = rewriter;
        Ok(Expression { program, uses, asks_software, source, place })
    }

    pub fn uses(&self) -> &[Use] {
        &self.uses
    }

    pub fn eval(&self, scope: Scope) -> Result<Value> {
        let look_up = |used: &Use| scope(&used.target).map_err(|error| error.at(&used.place));
        let value = match &self.program {
            None => look_up(&self.uses[0])?,
            Some(program) => {
                let values: Vec<_> = self.uses.iter().map(look_up).collect();
                if values.iter().flatten().any(is_pending) {
                    return Ok(pending(self.source.clone()));
                }
                let software = self.asks_software.then(|| scope(&Ref::Software)).transpose()?;
                let inputs =
                    Arc::new(Inputs { values, software, failed: AtomicUsize::new(usize::MAX) });
                program.eval(Value::from_dyn_object(inputs.clone())).map_err(
                    |error| match inputs.values.get(inputs.failed.load(Ordering::Relaxed)) {
                        Some(Err(cause)) => cause.clone(),
                        _ => explain(&error).at(&self.place),
                    },
                )?
            }
        };
        if value.is_undefined() {
            return Err(Error::usage(format!("`{}` is not set", self.source))
                .help("give a fallback with `| default(VALUE)`")
                .at(&self.place));
        }
        Ok(value)
    }

    /// Whether the expression is true. A missing value is not.
    pub fn holds(&self, scope: Scope) -> Result<bool> {
        Ok(self.eval(scope)?.is_true())
    }
}

/// What to say of a `when` that is false. None if it holds, or if there is none.
pub fn unmet(when: &Option<Expression>, scope: Scope) -> Result<Option<String>> {
    let Some(when) = when else { return Ok(None) };
    Ok((!when.holds(scope)?).then(|| format!("`{}` is false", when.source)))
}

/// An expression's inputs. One that could not be had is an error only if the program reads it, so
/// that a guard such as `x if gpu.vendor == 'nvidia' else y` works.
#[derive(Debug)]
struct Inputs {
    values: Vec<Result<Value>>,
    software: Option<Value>,
    failed: AtomicUsize,
}

impl Object for Inputs {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let key = key.as_str()?;
        if key == SOFTWARE {
            return self.software.clone().map(|it| if it.is_undefined() { ().into() } else { it });
        }
        let index: usize = key.strip_prefix('v')?.parse().ok()?;
        Some(self.values.get(index)?.clone().unwrap_or_else(|_| {
            self.failed.store(index, Ordering::Relaxed);
            Value::from(minijinja::Error::from(ErrorKind::InvalidOperation))
        }))
    }
}

fn explain(error: &minijinja::Error) -> Error {
    match (error.kind(), error.detail()) {
        (ErrorKind::OutOfFuel, _) => super::too_much_work(),
        (ErrorKind::UndefinedError, _) => Error::usage("this uses something that is not set"),
        (ErrorKind::InvalidOperation, Some(detail)) => Error::usage(detail),
        (kind, Some(detail)) => Error::usage(format!("{kind}: {detail}")),
        (kind, None) => Error::usage(kind),
    }
}

pub(super) fn syntax_error(error: &minijinja::Error, source: &str, place: &Place) -> Error {
    explain(error).at(&error.range().map_or(place.clone(), |range| place.within(source, range)))
}

/// Refuses an expression so long that walking its tree could overflow the stack.
pub(super) fn check_length(source: &str, is_bare: bool, syntax: SyntaxConfig) -> Result<()> {
    let mut length = 0;
    for (token, _) in machinery::tokenize(source, is_bare, syntax).map_while(|token| token.ok()) {
        match token {
            Token::VariableStart | Token::BlockStart => length = 0,
            Token::Comma | Token::Int(_) | Token::Float(_) | Token::Str(_) => {}
            _ if length == limits::EXPRESSION_TOKENS => {
                return Err(Error::usage("this expression is too long")
                    .help("give parts of it names in [let]"));
            }
            _ => length += 1,
        }
    }
    Ok(())
}
