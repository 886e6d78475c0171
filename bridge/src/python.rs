//! Values as Python prints and classifies them, where minijinja differs.

use minijinja::value::ValueKind;
use minijinja::{Error, Value, tests};

/// Python's `repr` of a float: an exponent of two digits or more, and only at the extremes.
pub fn float(number: f64) -> String {
    let scientific = format!("{number:e}");
    let (digits, exponent) = scientific.split_once('e').unwrap_or((&scientific, "0"));
    match exponent.parse().unwrap_or(0) {
        -4..16 => format!("{number:?}"),
        power => format!("{digits}e{power:+03}"),
    }
}

/// The text of a number that is too long for an integer or a float. Such a number arrives as bytes.
pub fn long_number(value: &Value) -> Option<&str> {
    value.as_str().filter(|_| value.kind() == ValueKind::Bytes)
}

pub fn str(value: &Value) -> Result<String, Error> {
    let join = |show: &dyn Fn(Value) -> Result<String, Error>| -> Result<String, Error> {
        Ok(value
            .try_iter()?
            .map(show)
            .collect::<Result<Vec<_>, _>>()?
            .join(", "))
    };
    Ok(match value.kind() {
        ValueKind::Number if !value.is_integer() => float(f64::try_from(value.clone())?),
        ValueKind::Seq => format!("[{}]", join(&|item| repr(&item))?),
        ValueKind::Map => {
            let member = |key| {
                Ok(format!(
                    "{}: {}",
                    repr(&key)?,
                    repr(&value.get_item(&key)?)?
                ))
            };
            format!("{{{}}}", join(&member)?)
        }
        _ => value.to_string(),
    })
}

fn repr(value: &Value) -> Result<String, Error> {
    let Some(text) = value.as_str().filter(|_| long_number(value).is_none()) else {
        return str(value);
    };
    let quote = if text.contains('\'') && !text.contains('"') {
        '"'
    } else {
        '\''
    };
    let mut out = String::from(quote);
    for character in text.chars() {
        let code = u32::from(character);
        match character {
            '\\' | '\n' | '\r' | '\t' => out.extend(character.escape_default()),
            _ if character == quote => out.extend(['\\', quote]),
            '\0'..='\x1f' | '\x7f'..='\u{a0}' | '\u{ad}' => out += &format!("\\x{code:02x}"),
            '\u{2000}'..='\u{200f}' | '\u{2028}'..='\u{202f}' | '\u{3000}' | '\u{feff}' => {
                out += &format!("\\u{code:04x}");
            }
            _ => out.push(character),
        }
    }
    out.push(quote);
    Ok(out)
}

pub fn is_iterable(value: &Value) -> bool {
    !value.is_none() && long_number(value).is_none() && value.try_iter().is_ok()
}

pub fn is_sequence(value: &Value) -> bool {
    value.is_undefined() || (long_number(value).is_none() && value.len().is_some())
}

pub fn is_number(value: &Value) -> bool {
    tests::is_number(value) || long_number(value).is_some()
}

pub fn is_integer(value: &Value) -> bool {
    long_number(value).map_or(value.is_integer(), |text| !text.contains(['.', 'e', 'E']))
}

pub fn is_float(value: &Value) -> bool {
    tests::is_float(value) || (long_number(value).is_some() && !is_integer(value))
}
