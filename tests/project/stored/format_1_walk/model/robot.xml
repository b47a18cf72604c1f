<mujoco model="quadruped">
  <compiler angle="radian"/>

  <default>
    <joint armature="0.008" damping="0.2" frictionloss="0.1" axis="0 1 0"/>
    <general forcerange="-18 18" input="pos" biastype="affine" gainprm="28" biasprm="0 -28 -0.6"/>
    <default class="roll">
      <joint range="-0.8 0.8" axis="1 0 0"/>
    </default>
    <default class="pitch">
      <joint range="-1 2.6"/>
    </default>
    <default class="knee">
      <joint range="-2.6 -0.5"/>
    </default>
    <default class="thigh">
      <geom size="0.016 0.075" pos="0 0 -0.115" type="capsule" mass="0.5"/>
    </default>
    <default class="shin">
      <geom size="0.01 0.08" pos="0 0 -0.08" type="capsule" mass="0.13"/>
    </default>
    <default class="foot">
      <geom size="0.02" pos="0 0 -0.19" mass="0.04"/>
    </default>
  </default>

  <worldbody>
    <body name="trunk" pos="0 0 0.4">
      <freejoint name="trunk_joint"/>
      <geom name="trunk_geom" size="0.13 0.06 0.045" type="box" mass="4"/>
      <body name="front_left_hip" pos="0.17 0.05 0">
        <joint name="front_left_roll" class="roll"/>
        <geom name="front_left_hip_geom" size="0.035" mass="0.45"/>
        <body name="front_left_thigh" pos="0 0.06 0">
          <joint name="front_left_pitch" class="pitch"/>
          <geom name="front_left_thigh_geom" class="thigh"/>
          <body name="front_left_shin" pos="0 0 -0.19">
            <joint name="front_left_knee" class="knee"/>
            <geom name="front_left_shin_geom" class="shin"/>
            <geom name="front_left_shin_geom2" class="foot"/>
          </body>
        </body>
      </body>
      <body name="front_right_hip" pos="0.17 -0.05 0">
        <joint name="front_right_roll" class="roll"/>
        <geom name="front_right_hip_geom" size="0.035" mass="0.45"/>
        <body name="front_right_thigh" pos="0 -0.06 0">
          <joint name="front_right_pitch" class="pitch"/>
          <geom name="front_right_thigh_geom" class="thigh"/>
          <body name="front_right_shin" pos="0 0 -0.19">
            <joint name="front_right_knee" class="knee"/>
            <geom name="front_right_shin_geom" class="shin"/>
            <geom name="front_right_shin_geom2" class="foot"/>
          </body>
        </body>
      </body>
      <body name="back_left_hip" pos="-0.17 0.05 0">
        <joint name="back_left_roll" class="roll"/>
        <geom name="back_left_hip_geom" size="0.035" mass="0.45"/>
        <body name="back_left_thigh" pos="0 0.06 0">
          <joint name="back_left_pitch" class="pitch"/>
          <geom name="back_left_thigh_geom" class="thigh"/>
          <body name="back_left_shin" pos="0 0 -0.19">
            <joint name="back_left_knee" class="knee"/>
            <geom name="back_left_shin_geom" class="shin"/>
            <geom name="back_left_shin_geom2" class="foot"/>
          </body>
        </body>
      </body>
      <body name="back_right_hip" pos="-0.17 -0.05 0">
        <joint name="back_right_roll" class="roll"/>
        <geom name="back_right_hip_geom" size="0.035" mass="0.45"/>
        <body name="back_right_thigh" pos="0 -0.06 0">
          <joint name="back_right_pitch" class="pitch"/>
          <geom name="back_right_thigh_geom" class="thigh"/>
          <body name="back_right_shin" pos="0 0 -0.19">
            <joint name="back_right_knee" class="knee"/>
            <geom name="back_right_shin_geom" class="shin"/>
            <geom name="back_right_shin_geom2" class="foot"/>
          </body>
        </body>
      </body>
    </body>
  </worldbody>

  <actuator>
    <general joint="front_left_roll"/>
    <general joint="front_left_pitch"/>
    <general joint="front_left_knee"/>
    <general joint="front_right_roll"/>
    <general joint="front_right_pitch"/>
    <general joint="front_right_knee"/>
    <general joint="back_left_roll"/>
    <general joint="back_left_pitch"/>
    <general joint="back_left_knee"/>
    <general joint="back_right_roll"/>
    <general joint="back_right_pitch"/>
    <general joint="back_right_knee"/>
  </actuator>

  <keyframe>
    <key name="home" qpos="0 0 0.285 1 0 0 0 0 0.8 -1.6 0 0.8 -1.6 0 0.8 -1.6 0 0.8 -1.6"/>
  </keyframe>
</mujoco>
