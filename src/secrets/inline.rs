//! Finds the secrets that a command gives by name, as in `HF_TOKEN=...` or `--api-key ...`.

use std::ops::Range;

use regex::regex;

use super::names;

/// A flag that starts with one of these words, or ends with one, takes no value.
const SWITCHES: [&str; 5] = ["no", "use", "with", "ask", "stdin"];

pub struct Assignment<'a> {
    pub name: &'a str,
    /// Without the shell's quotes.
    pub value: String,
    /// Where the value is written.
    pub range: Range<usize>,
}

/// Those whose name or value leaves no doubt, in the order of the text.
pub fn secret_assignments(text: &str) -> Vec<Assignment<'_>> {
    let mut found: Vec<Assignment> = Vec::new();
    // What stands before a value: `NAME=`, `--name `, or the scheme in an HTTP header.
    for start in regex!(r"(?-u)[\w.-]+=|--[\w-]+[ \t]+|\bBearer[ \t]+").find_iter(text) {
        if found.last().is_none_or(|last| last.range.end <= start.start()) {
            found.extend(assignment_after(text, start.range()));
        }
    }
    found
}

fn assignment_after(text: &str, start: Range<usize>) -> Option<Assignment<'_>> {
    let written = text[start.clone()].trim_end_matches(['=', ' ', '\t']);
    let name = if written == "Bearer" { "BEARER_TOKEN" } else { written.trim_start_matches('-') };
    if !names::can_name_secret(name) {
        return None;
    }
    // A word of the shell, up to what ends it or the quotes around it.
    let shell_word = regex!(r#"^(?:'[^'\n]*'|"(?:[^"\\\n]|\\.)*"|(?:\\.|[^\s'"\\;|()<>])+)"#);
    let mut word = shell_word.find(&text[start.end..])?.as_str();
    if !word.starts_with(['"', '\'']) {
        // Where a list such as `A=1,B=2` or a query goes on.
        let next_item = regex!(r"[,&][A-Za-z_][A-Za-z0-9_.-]*=[^=]|&&|&$");
        word = next_item.find(word).map_or(word, |next| &word[..next.start()]);
    } else if text[..start.start].ends_with(&word[..1]) {
        // The quote closes a text such as "TOKEN=".
        return None;
    }
    let value = shlex::split(word)?.pop()?;
    if !names::suggests_secret(name, &value) || names::is_plain_setting(name, &value) {
        return None;
    }
    let is_flag = written.starts_with("--");
    let ends = [name.split('-').next(), name.rsplit('-').next()];
    let is_switch = is_flag && ends.iter().flatten().any(|word| SWITCHES.contains(word));
    // As `token=next_token` in a script, or the text `Bearer tokens`.
    let could_be_code = !is_flag && written.contains(char::is_lowercase);
    let has_digit = value.contains(|c: char| c.is_ascii_digit());
    let is_code = could_be_code && (!has_digit || value.contains('['));
    let is_elsewhere = value.starts_with(['$', '`', '{', '@', '-', '~', '.', ' '])
        || value.starts_with('/') && !names::looks_random(&value);
    let range = start.end..start.end + word.len();
    (!is_switch && !is_code && !is_elsewhere).then_some(Assignment { name, value, range })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn values(text: &str) -> Vec<String> {
        secret_assignments(text).into_iter().map(|found| found.value).collect()
    }

    #[test]
    fn a_secret_is_found_wherever_its_name_stands() {
        for (text, value) in [
            ("export NCCL_ALGO=Ring HF_TOKEN=hf_abc; true", "hf_abc"),
            ("--prelude=export PASSWORD='a b c'", "a b c"),
            ("--sbatch=--export=ALL,HF_TOKEN=hf_abc,A=1", "hf_abc"),
            ("flags=--api-key swordfish --fast", "swordfish"),
            ("sh -c 'login --password=a,b&c=='", "a,b&c=="),
            (r"env DB_PASS=a\$b true", "a$b"),
            ("curl -H 'Authorization: Bearer abc123'", "abc123"),
            ("-Ddb.password=hunter2", "hunter2"),
        ] {
            assert_eq!(values(text), [value], "{text}");
        }
    }

    #[test]
    fn settings_switches_and_code_are_not() {
        for text in [
            "bench --max-tokens 4096 --sort-key timestamp_descending --draft-token Llama-3-8B",
            "docker login --password-stdin registry.example --use-auth-token llama-3",
            "HF_TOKEN=$1 API_KEY=\"${KEY}\" --password=$(cat f) --token {{ token }} --token -v",
            "f(token=args.token, api_key=keys[0], password=password)",
            "grep \"TOKEN=\"f|cut -d\"=\" --secret /run/secrets/a",
        ] {
            assert_eq!(values(text), [""; 0], "{text}");
        }
    }
}
