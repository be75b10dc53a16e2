int stand_in_version(void);
