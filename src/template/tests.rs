use proptest::prelude::*;

use super::*;

fn scope(x: Value) -> impl Fn(&Ref) -> Result<Value> {
    move |target| match target.to_string().as_str() {
        "x" => Ok(x.clone()),
        "env.UNSET" => Ok(Value::UNDEFINED),
        other => Err(Error::lacking(format!("no {other}"))),
    }
}

fn template(source: &str) -> Result<Template> {
    Template::parse(source, &Place::whole("test", source))
}

fn eval(source: &str, x: impl Into<Value>) -> Result<Value> {
    Expression::parse(source, &Place::whole("test", source))?.eval(&scope(x.into()))
}

fn script(source: &str, x: impl Into<Value>) -> Result<String> {
    template(source)?.script(&scope(x.into()))
}

fn bash(script: &str) -> String {
    duct::cmd!("bash", "-euc", script).stdout_capture().run().map_or_else(
        |error| format!("{error}"),
        |output| String::from_utf8_lossy(&output.stdout).into_owned(),
    )
}

#[test]
fn ordering_a_number_against_text_is_an_error() {
    for source in ["x > 1024", "1 < 2 < x", "x * 2", "x + 1"] {
        assert!(eval(source, "8").unwrap_err().to_string().contains("the text '8'"), "{source}");
    }
}

#[test]
fn a_missing_value_stays_missing_and_is_never_true() {
    for source in ["x + 1", "-x", "x | int", "x | round(2)", "[x, 3] | max", "1 / 0"] {
        assert!(eval(source, ()).unwrap().is_none(), "{source}");
    }
    for source in ["x < 5", "x != 0", "not x < 5", "not (x < 5 or false)", "'a' not in x"] {
        assert!(!eval(source, ()).unwrap().is_true(), "{source}");
    }
    for source in ["x is none", "x == none", "not x", "x < 5 or true"] {
        assert!(eval(source, ()).unwrap().is_true(), "{source}");
    }
}

#[test]
fn arithmetic_keeps_precedence_and_whole_numbers() {
    assert_eq!(eval("(x + 1) * 2 ** 30 // 4 % 1000", 7).unwrap().to_string(), "648");
    assert_eq!(eval("x / 2 | round(1)", 7).unwrap().to_string(), "3.5");
    assert_eq!(eval("'a\"b\\n' ~ x[1:]", "xyz").unwrap().to_string(), "a\"b\nyz");
}

#[test]
fn an_input_that_fails_matters_only_where_it_is_read() {
    assert_eq!(eval("gpu.sm if x else 3", false).unwrap(), Value::from(3));
    assert_eq!(eval("gpu.sm if x else 3", true).unwrap_err().headline(), "no gpu.sm");
    assert_eq!(eval("env.UNSET | default('d')", 0).unwrap(), Value::from("d"));
    assert!(eval("env.UNSET", 0).is_err());
}

#[test]
fn statements_and_shell_lengths_render() {
    let source = "{% for a, b in x %}{{ a }}={{ b }}{{ ',' if not loop.last }}{% endfor %} ${#y}\n";
    let text = template(source).unwrap().text(&scope(vec![vec![1, 2], vec![3, 4]].into()));
    assert_eq!(text.unwrap(), "1=2,3=4 ${#y}\n");
}

#[test]
fn endless_work_is_refused() {
    let nested = "{% for a in range(9999) %}{% for b in range(9999) %}x{% endfor %}{% endfor %}";
    assert!(script(nested, 0).unwrap_err().to_string().contains("takes too long"));
    let long = vec!["x"; 5000].join(" + ");
    assert!(eval(&long, 0).unwrap_err().to_string().contains("too long"));
}

#[test]
fn ranges_always_include_their_end() {
    let shown = |start: Value, end: Value, symbol, by: Value| {
        Value::from(series(&start, &end, symbol, &by).unwrap()).to_string()
    };
    assert_eq!(shown(1.into(), 10.into(), "*", 2.into()), "[1, 2, 4, 8, 10]");
    assert_eq!(shown(0.1.into(), 0.4.into(), "+", 0.1.into()), "[0.1, 0.2, 0.3, 0.4]");
}

#[test]
fn a_list_gives_one_word_for_each_item_and_raw_opts_out() {
    assert_eq!(script("a {{ x }}", vec!["b c", "d"]).unwrap(), "a 'b c' d");
    assert_eq!(script("a {{ x | raw }}", "b | c").unwrap(), "a b | c");
    assert_eq!(script("{{ x }} b", "A=1").unwrap(), "'A=1' b");
    assert_eq!(script("echo {{ x }}>f", 2).unwrap(), "echo '2'>f");
}

#[test]
fn special_values_are_refused_where_quotes_cannot_protect_them() {
    for source in [
        "cat <<END\n{{ x }}\nEND",
        "echo `echo {{ x }}`",
        "echo $(( {{ x }} + 1 ))",
        "(( {{ x }} ))",
        "echo ${y:-{{ x }}}",
        "echo \\{{ x }}",
        "[[ {{ x }} -gt 1 ]]",
        "a[{{ x }}]=1",
        "echo \"$(case a in a) echo {{ x }};; esac)\"",
    ] {
        assert!(script(source, "a[$(id)]").is_err(), "{source}");
        assert!(script(source, 8).is_ok(), "{source}");
    }
}

#[test]
fn only_a_plain_command_skips_the_shell() {
    assert_eq!(shell::plain_words("a 'b c' \"d\" -e=f\n").unwrap(), ["a", "b c", "d", "-e=f"]);
    for script in ["a | b", "A=1 b", "cd x", "a \"$b\"", "a *", "a\nb", "~/a", "time a", ""] {
        assert_eq!(shell::plain_words(script), None, "{script}");
    }
}

proptest! {
    #![proptest_config(crate::seeded(48))]

    #[test]
    fn values_reach_bash_as_they_are(value in r#"[a-b0-9 '"\\$`(){}\[\]<>|&;*?~#!=,.\n\té-]{0,12}"#) {
        let lines = [
            ("printf '[%s]' {{ x }}", "[@]"),
            ("printf '[%s]' a{{ x }}b", "[a@b]"),
            ("printf '[%s]' 'a {{ x }} b'", "[a @ b]"),
            ("y=1; printf '[%s]' \"a $y{{ x }} b\" $y{{ x }}", "[a 1@ b][1@]"),
            ("printf '[%s]' $'a{{ x }}'", "[a@]"),
            ("printf '[%s]' \"$(printf '%s.' {{ x }} \"{{ x }}\")\"", "[@.@.]"),
            ("printf '[%s]' {a,{{ x }}} # it's {{ x }}", "[a][@]"),
            ("cat <<'END'\nit's\nEND\nprintf '[%s]' $((1 << 2)) ${#y} {{ x }}", "it's\n[4][1][@]"),
            ("cat <<<{{ x }}\nprintf '[%s]' $(echo a)#'{{ x }}'", "@\n[a#@]"),
        ];
        let source = lines.map(|(line, _)| line).join("\n");
        let expected = lines.map(|(_, output)| output.replace('@', &value)).concat();
        prop_assert_eq!(bash(&script(&source, value.as_str()).unwrap()), expected);
    }

    #[test]
    fn skipping_the_shell_changes_no_word(rest in r#"[a-b '"\\$=,#-]{0,10}"#) {
        let script = format!("printf '[%s]' x {rest}");
        if let Some(words) = shell::plain_words(&script) {
            let direct: String = words[2..].iter().map(|word| format!("[{word}]")).collect();
            prop_assert_eq!(bash(&script), direct);
        }
    }
}
