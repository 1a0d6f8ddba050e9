// Prints each call's arguments and result as a line of JSON. The second call throws.
#include <cstdio>
#include <stdexcept>
#include <string>
#include <string_view>

namespace shop {

enum class Kind : short { Refund = -1, Letter, Parcel = 7 };

struct Scale {
	virtual ~Scale() = default;
	long weigh(long grams, const std::string &tag, std::string_view note, Kind kind);
	int id = 5;
};

__attribute__((noinline, used)) long Scale::weigh(long grams, const std::string &tag,
						  std::string_view note, Kind kind)
{
	if (kind == Kind::Letter) // LINE
		throw std::runtime_error(tag);
	return grams * id + static_cast<long>(tag.size() + note.size()) + note[0];
}

} // namespace shop

int main(int count, char **)
{
	using shop::Kind;
	const char *const names[] = { "Refund", "Letter", "Parcel" };
	const Kind kinds[] = { Kind::Refund, Kind::Letter, Kind::Parcel };
	shop::Scale scale;
	for (volatile int i = 0; i < 3; i = i + 1) {
		std::string tag = std::string(static_cast<size_t>(20 * i), 'x') + "tag";
		std::string_view note("one two three", static_cast<size_t>(3 + 4 * i));
		long grams = -250L * count - i;
		printf("{\"grams\": %ld, \"tag\": \"%s\", \"note\": \"%.*s\", \"kind\": \"%s\", "
		       "\"id\": %d, ",
		       grams, tag.c_str(), static_cast<int>(note.size()), note.data(), names[i], scale.id);
		try {
			printf("\"retval\": %ld}\n", scale.weigh(grams, tag, note, kinds[i]));
		} catch (const std::exception &) {
			puts("\"unwound\": true}");
		}
	}
	return 3;
}
