//! Writes an expression's tree out again with strict operators and numbered inputs.
//!
//! minijinja orders any two values (`'8' > 1024`, `none < 5`) and has no hook to change that, so
//! each operator becomes a call into `functions`.

use std::ops::Range;

use minijinja::machinery::ast::{BinOpKind, Call, CallArg, CompareOpKind, Expr, UnaryOpKind};
use minijinja::value::ValueKind;

use super::functions::{FILTERS, FUNCTIONS, NUMERIC_FILTERS, TESTS};
use super::{NAMESPACES, Ref, Use, probes};
use crate::error::{Error, Place, Result};

pub const SOFTWARE: &str = "software";

pub struct Rewriter<'a> {
    pub source: &'a str,
    pub place: &'a Place,
    pub bound: &'a [String],
    pub uses: Vec<Use>,
    /// The code has the input [`SOFTWARE`].
    pub asks_software: bool,
}

impl Rewriter<'_> {
    pub fn code(&mut self, tree: &Expr) -> Result<String> {
        if let Some(target) = self.reference(tree)? {
            return Ok(self.input(target, tree));
        }
        Ok(match tree {
            Expr::Var(_) => unreachable!("a variable is a reference"),
            Expr::Const(constant) => match constant.value.kind() {
                ValueKind::String => serde_json::Value::from(constant.value.as_str()).to_string(),
                _ => constant.value.to_string(),
            },
            Expr::UnaryOp(unary) => match unary.op {
                UnaryOpKind::Not => self.negation(&unary.expr)?,
                UnaryOpKind::Neg => format!("_op('-', 0, {})", self.code(&unary.expr)?),
            },
            Expr::BinOp(binary) => self.binary(symbol(binary.op), &binary.left, &binary.right)?,
            Expr::Compare(chain) => {
                let lefts = std::iter::once(&chain.expr).chain(chain.ops.iter().map(|op| &op.expr));
                let links = lefts
                    .zip(&chain.ops)
                    .map(|(left, link)| self.binary(comparison_symbol(link.op), left, &link.expr));
                format!("({})", links.collect::<Result<Vec<_>>>()?.join(" and "))
            }
            // Without `else`, the empty list: no word in a command and no text in a string.
            Expr::IfExpr(choice) => format!(
                "({} if {} else {})",
                self.code(&choice.true_expr)?,
                self.code(&choice.test_expr)?,
                self.optional(&choice.false_expr, "[]")?
            ),
            Expr::Filter(filter) => {
                self.check_name("filter", filter.name, &FILTERS, tree)?;
                let subject = self.optional(&filter.expr, "none")?;
                let (name, arguments) = (filter.name, self.arguments(&filter.args)?);
                if NUMERIC_FILTERS.contains(&name) {
                    format!("_numeric('{name}', {subject}, {arguments})")
                } else {
                    format!("({subject} | {name}({arguments}))")
                }
            }
            Expr::Test(test) => {
                self.check_name("test", test.name, &TESTS, tree)?;
                let subject = self.code(&test.expr)?;
                format!("({subject} is {}({}))", test.name, self.arguments(&test.args)?)
            }
            Expr::Call(call) if is_at(call) => self.other_row(call, None, tree)?,
            Expr::GetAttr(get)
                if let Expr::Call(call) = &get.expr
                    && is_at(call) =>
            {
                format!("{}.{}", self.other_row(call, Some(get.name), tree)?, get.name)
            }
            Expr::Call(call) => {
                let Expr::Var(function) = &call.expr else {
                    let error = Error::usage("values have no methods");
                    return Err(error
                        .help("use a filter, as in `x | lower`")
                        .at(&self.place_of(tree)));
                };
                self.check_name("function", function.id, &FUNCTIONS, &call.expr)?;
                let mut arguments = self.arguments(&call.args)?;
                if probes::NAMES.contains(&function.id) {
                    self.asks_software = true;
                    arguments = format!("{SOFTWARE}, {arguments}");
                }
                format!("{}({arguments})", function.id)
            }
            Expr::GetAttr(get) => format!("({}).{}", self.code(&get.expr)?, get.name),
            Expr::GetItem(get) => {
                format!("({})[{}]", self.code(&get.expr)?, self.code(&get.subscript_expr)?)
            }
            Expr::Slice(slice) => format!(
                "({})[{}:{}:{}]",
                self.code(&slice.expr)?,
                self.optional(&slice.start, "")?,
                self.optional(&slice.stop, "")?,
                self.optional(&slice.step, "")?
            ),
            Expr::List(list) => format!("[{}]", self.all(&list.items)?.join(", ")),
            Expr::Tuple(tuple) => format!("[{}]", self.all(&tuple.items)?.join(", ")),
            Expr::Map(map) => {
                let pairs = self.all(&map.keys)?.into_iter().zip(self.all(&map.values)?);
                let pairs: Vec<_> = pairs.map(|(key, value)| format!("{key}: {value}")).collect();
                format!("{{ {} }}", pairs.join(", "))
            }
        })
    }

    /// The name by which the code knows `target`, which `tree` refers to.
    fn input(&mut self, target: Ref, tree: &Expr) -> String {
        let known = self.uses.iter().position(|used| used.target == target);
        let index = known.unwrap_or_else(|| {
            self.uses.push(Use { target, place: self.place_of(tree) });
            self.uses.len() - 1
        });
        format!("v{index}")
    }

    fn other_row(&mut self, call: &Call, column: Option<&str>, tree: &Expr) -> Result<String> {
        let key = |argument: &CallArg| match argument {
            CallArg::Kwarg(key, _) => Some(key.to_string()),
            _ => None,
        };
        let keys = call.args.iter().map(key).collect::<Option<Vec<_>>>();
        let Some(keys) = keys.filter(|keys| !keys.is_empty()) else {
            let error = Error::usage("`at` takes keys with their values, as in at(threads=1)");
            return Err(error.at(&self.place_of(tree)));
        };
        let function = self.input(Ref::At(keys, column.map(String::from)), tree);
        Ok(format!("{function}({})", self.arguments(&call.args)?))
    }

    /// Code that gives true, false, or a missing value where `tree` is known to be neither.
    pub fn question(&mut self, tree: &Expr) -> Result<String> {
        let (yes, no) = (self.known_as(true, tree)?, self.known_as(false, tree)?);
        Ok(format!("(true if {yes} else false if {no} else none)"))
    }

    /// Code that is true if `tree` has this answer, whatever its missing values would have been.
    fn known_as(&mut self, answer: bool, tree: &Expr) -> Result<String> {
        Ok(match tree {
            Expr::BinOp(binary) if matches!(binary.op, BinOpKind::ScAnd | BinOpKind::ScOr) => {
                let needs_both = matches!(binary.op, BinOpKind::ScAnd) == answer;
                let left = self.known_as(answer, &binary.left)?;
                let right = self.known_as(answer, &binary.right)?;
                format!("({left} {} {right})", if needs_both { "and" } else { "or" })
            }
            Expr::UnaryOp(unary) if matches!(unary.op, UnaryOpKind::Not) => {
                self.known_as(!answer, &unary.expr)?
            }
            _ if answer => self.code(tree)?,
            _ => format!("_not({})", self.code(tree)?),
        })
    }

    fn binary(&mut self, symbol: &str, left: &Expr, right: &Expr) -> Result<String> {
        let is_none =
            |side: &Expr| matches!(side, Expr::Const(constant) if constant.value.is_none());
        let asks_for_none = matches!(symbol, "==" | "!=") && (is_none(left) || is_none(right));
        let (left, right) = (self.code(left)?, self.code(right)?);
        Ok(if asks_for_none || matches!(symbol, "and" | "or" | "~") {
            format!("({left} {symbol} {right})")
        } else {
            format!("_op('{symbol}', {left}, {right})")
        })
    }

    /// `not` of a comparison with a missing value stays missing, so that it too misses a gate.
    fn negation(&mut self, tree: &Expr) -> Result<String> {
        Ok(match tree {
            Expr::BinOp(binary) if matches!(binary.op, BinOpKind::ScAnd | BinOpKind::ScOr) => {
                let dual = if matches!(binary.op, BinOpKind::ScAnd) { "or" } else { "and" };
                format!(
                    "({} {dual} {})",
                    self.negation(&binary.left)?,
                    self.negation(&binary.right)?
                )
            }
            Expr::BinOp(_) | Expr::Compare(_) | Expr::UnaryOp(_) => {
                format!("_not({})", self.code(tree)?)
            }
            _ => format!("(not {})", self.code(tree)?),
        })
    }

    /// What `tree` refers to, if it is a name or a whole dotted name such as `step.src.dir`.
    fn reference(&self, tree: &Expr) -> Result<Option<Ref>> {
        let Some(path) = dotted(tree) else { return Ok(None) };
        let is_namespace =
            NAMESPACES.contains(&path[0]) && !self.bound.iter().any(|b| b == path[0]);
        let unknown = |known: &[&str]| {
            Err(Error::unknown("name", &path.join("."), known).at(&self.place_of(tree)))
        };
        Ok(Some(match *path.as_slice() {
            [name] => Ref::Name(name.to_owned()),
            _ if !is_namespace => return Ok(None),
            ["step", name, "dir"] => Ref::StepDir(name.to_owned()),
            ["step", name, "commit"] => Ref::StepCommit(name.to_owned()),
            ["step", name, "rows"] => Ref::StepRows(name.to_owned()),
            ["step", name, "best"] => Ref::StepBest(name.to_owned(), None),
            ["step", name, "best", column] => Ref::StepBest(name.into(), Some(column.into())),
            ["step", name] | ["step", name, _] => {
                let known = ["dir", "commit", "rows", "best"].map(|it| format!("step.{name}.{it}"));
                return unknown(&known.each_ref().map(String::as_str));
            }
            ["env", name] => Ref::Env(name.to_owned()),
            ["recipe", "dir"] => Ref::RecipeDir,
            ["pipe", "jobs"] => Ref::Jobs,
            ["pipe", "hosts"] => Ref::HostCount,
            ["pipe", "program"] => Ref::Program,
            ["recipe" | "pipe", _] => {
                return unknown(&["recipe.dir", "pipe.jobs", "pipe.hosts", "pipe.program"]);
            }
            [_, _] => Ref::Fact(path.join(".")),
            _ => return Ok(None),
        }))
    }

    fn arguments(&mut self, arguments: &[CallArg]) -> Result<String> {
        let each = arguments.iter().map(|argument| {
            Ok(match argument {
                CallArg::Pos(value) => self.code(value)?,
                CallArg::Kwarg(name, value) => format!("{name}={}", self.code(value)?),
                CallArg::PosSplat(value) => format!("*{}", self.code(value)?),
                CallArg::KwargSplat(value) => format!("**{}", self.code(value)?),
            })
        });
        Ok(each.collect::<Result<Vec<_>>>()?.join(", "))
    }

    fn all(&mut self, trees: &[Expr]) -> Result<Vec<String>> {
        trees.iter().map(|tree| self.code(tree)).collect()
    }

    fn optional(&mut self, tree: &Option<Expr>, absent: &str) -> Result<String> {
        tree.as_ref().map_or(Ok(absent.to_owned()), |tree| self.code(tree))
    }

    fn check_name(&self, kind: &str, name: &str, known: &[&str], tree: &Expr) -> Result<()> {
        if known.contains(&name) {
            return Ok(());
        }
        Err(Error::unknown(kind, name, known).at(&self.place_of(tree)))
    }

    /// Where `tree` is written. A node's own span can start at its operator, or one token early.
    pub fn range(&self, tree: &Expr) -> Range<usize> {
        let first = match tree {
            Expr::GetAttr(get) => Some(&get.expr),
            Expr::GetItem(get) => Some(&get.expr),
            Expr::Slice(slice) => Some(&slice.expr),
            Expr::Call(call) => Some(&call.expr),
            Expr::Filter(filter) => filter.expr.as_ref(),
            Expr::Test(test) => Some(&test.expr),
            Expr::BinOp(binary) => Some(&binary.left),
            Expr::Compare(chain) => Some(&chain.expr),
            Expr::IfExpr(choice) => Some(&choice.true_expr),
            _ => None,
        };
        let span = tree.span();
        first.map_or(span.start_offset as usize, |first| self.range(first).start)
            ..span.end_offset as usize
    }

    fn place_of(&self, tree: &Expr) -> Place {
        self.place.within(self.source, self.range(tree))
    }
}

fn is_at(call: &Call) -> bool {
    matches!(&call.expr, Expr::Var(function) if function.id == "at")
}

fn dotted<'a>(tree: &'a Expr) -> Option<Vec<&'a str>> {
    let (parent, last) = match tree {
        Expr::Var(variable) => return Some(vec![variable.id]),
        Expr::GetAttr(get) => (&get.expr, get.name),
        Expr::GetItem(get) => match &get.subscript_expr {
            Expr::Const(key) => (&get.expr, key.value.as_str()?),
            _ => return None,
        },
        _ => return None,
    };
    let mut path = dotted(parent)?;
    path.push(last);
    Some(path)
}

fn symbol(operator: BinOpKind) -> &'static str {
    match operator {
        BinOpKind::Eq => "==",
        BinOpKind::Ne => "!=",
        BinOpKind::Lt => "<",
        BinOpKind::Lte => "<=",
        BinOpKind::Gt => ">",
        BinOpKind::Gte => ">=",
        BinOpKind::ScAnd => "and",
        BinOpKind::ScOr => "or",
        BinOpKind::Add => "+",
        BinOpKind::Sub => "-",
        BinOpKind::Mul => "*",
        BinOpKind::Div => "/",
        BinOpKind::FloorDiv => "//",
        BinOpKind::Rem => "%",
        BinOpKind::Pow => "**",
        BinOpKind::Concat => "~",
        BinOpKind::In => "in",
    }
}

fn comparison_symbol(operator: CompareOpKind) -> &'static str {
    match operator {
        CompareOpKind::Eq => "==",
        CompareOpKind::Ne => "!=",
        CompareOpKind::Lt => "<",
        CompareOpKind::Lte => "<=",
        CompareOpKind::Gt => ">",
        CompareOpKind::Gte => ">=",
        CompareOpKind::In => "in",
        CompareOpKind::NotIn => "not in",
    }
}
